"""Image files, and the annotations, lists and packs that go with them."""
