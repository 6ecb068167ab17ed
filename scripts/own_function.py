"""`prepare.convert` on a folder of JPEG files, with the arguments and the output of a command."""

import argparse
import json
import signal
import sys
from pathlib import Path


def read(path: Path) -> dict[str, object]:
    return {"image": path.read_bytes(), "name": path.stem}


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A script may end at any line, with no traceback.
    parser = argparse.ArgumentParser()
    parser.add_argument("source", type=Path)
    parser.add_argument("-o", "--out")
    parser.add_argument("--fingerprint", default="stat")
    options = vars(parser.parse_known_args()[0])
    import prepare

    items = sorted(options.pop("source").rglob("*.jpg"))
    try:
        outputs = prepare.convert(items, read, images=["image"], **options).outputs
    except OSError as error:
        sys.exit(str(error))
    print(json.dumps({"outputs": [{"samples": o.samples, "bytes": o.bytes} for o in outputs]}))


if __name__ == "__main__":
    main()
