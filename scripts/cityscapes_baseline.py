"""The plain way, in one process of OpenCV and h5py: `cityscapes_baseline.py SOURCE [OUT]`.

It maps the labels, gathers the same statistics, and syncs its output, as dsprep does. Without OUT
it only decodes. Prints the number of void pixels.
"""

import os
import sys
from pathlib import Path

import cv2
import h5py
import numpy as np

from prepare.formats.images.cityscapes import CLASSES, VOID

TABLE = np.array([kind.train_id for kind in CLASSES] + [VOID] * (256 - len(CLASSES)), np.uint8)


def decode(path: Path) -> tuple[np.ndarray, np.ndarray]:
    label = str(path).replace("leftImg8bit", "gtFine").replace(".png", "_labelIds.png")
    return cv2.imread(str(path)), cv2.imread(label, cv2.IMREAD_UNCHANGED)


def convert(paths: list[Path], out: Path) -> int:
    pixels, moments, shape = np.zeros(256), np.zeros((2, 3)), decode(paths[0])[0].shape
    with h5py.File(out, "w") as file:
        images = file.create_dataset("image", (len(paths), *shape), np.uint8)
        labels = file.create_dataset("label", (len(paths), *shape[:2]), np.uint8)
        for index, (image, label) in enumerate(map(decode, paths)):
            images[index] = cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
            labels[index] = label = cv2.LUT(label, TABLE)
            pixels += cv2.calcHist([label], [0], None, [256], [0, 256]).ravel()
            mean, deviation = (values.ravel() for values in cv2.meanStdDev(image))
            moments += mean, deviation**2 + mean**2
        file.attrs.update(pixels=pixels, moments=moments)
    with out.open("rb") as written:
        os.fsync(written.fileno())
    return int(pixels[VOID])


def main(source: Path, out: Path | None = None) -> None:
    void = 0
    for split in ("train", "val"):
        paths = sorted(source.glob(f"leftImg8bit/{split}/*/*.png"))
        if out:
            void += convert(paths, out / f"{split}.h5")
        else:
            for path in paths:
                decode(path)
    print(void)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
