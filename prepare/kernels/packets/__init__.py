"""Kernels for packet captures."""
