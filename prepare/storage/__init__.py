"""Buckets and web addresses. `urls.Url` is a path, so the other packages need not know them."""
