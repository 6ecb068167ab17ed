"""Kernels for images and boxes."""
