"""Kernels for point clouds and meshes."""
