"""Feeds training from a cache: the loader, the kinds of batch, and preloading."""
