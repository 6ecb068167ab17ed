"""Our layout: columns, the manifest, reading and verifying."""
