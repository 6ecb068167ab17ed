"""Batches of images: crops, boxes and faces."""
