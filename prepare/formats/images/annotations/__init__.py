"""Formats that describe the objects in an image. Each is read into the record of `record.py`."""
