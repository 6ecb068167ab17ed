"""Packet captures, cut into square fragments of bytes."""
