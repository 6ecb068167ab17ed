"""Hands caches to tools that will not take our loader."""

from typing import Literal

Target = Literal["coco", "yolo", "parquet"]
