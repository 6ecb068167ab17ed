"""One process that only decodes images with OpenCV: a RecordIO pack's, or a COCO folder's."""

import struct
import sys
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np


def packed_images(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        parts = []
        while head := file.read(8):
            flag, length = divmod(struct.unpack("<II", head)[1], 2**29)
            parts.append(file.read(length + -length % 4)[:length])
            if flag in (0, 3):
                record, parts = head[:4].join(parts), []
                if image := record[24 + 4 * struct.unpack_from("<I", record)[0] :]:
                    yield image


if __name__ == "__main__":
    source = Path(sys.argv[1])
    files = (
        map(Path.read_bytes, source.glob("*/*.jpg")) if source.is_dir() else packed_images(source)
    )
    for data in files:
        if cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR) is None:
            sys.exit("An image is damaged.")
