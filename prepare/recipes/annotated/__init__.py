"""Finds the images and annotations of each layout, for `dsprep boxes` and `dsprep masks`."""
