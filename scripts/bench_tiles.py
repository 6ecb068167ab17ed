"""Measures the time and the memory of `dsprep clouds --tile`, against the same run without it."""

import multiprocessing
from functools import partial
from pathlib import Path

from measure import DSPREP, Run, arguments, clear, in_turns, report, run, run_sections

POINTS, TILE = 20_000_000, 50
_POINTS_A_SQUARE_METRE, _PIECE_POINTS = 20, 500_000
_CORNER = 770_000, 6_277_000, 0


def write_survey(path: Path, count: int) -> None:
    """A square of land, flown in strips. In a file named `shuffled`, the points have no order."""
    import laspy
    import numpy as np

    from prepare.formats.points.ply import ply_header

    random, side = np.random.default_rng(0), (count / _POINTS_A_SQUARE_METRE) ** 0.5
    fields = {"x": "<f8", "y": "<f8", "z": "<f8", "intensity": "<u2", "classification": "u1"}
    record, header = np.dtype(list(fields.items())), laspy.LasHeader(point_format=6)
    header.scales, header.offsets = [0.01] * 3, _CORNER
    with (draft := path.with_suffix(".draft")).open("w+b") as file:
        if path.suffix == ".ply":
            file.write(ply_header(record, count))
        else:
            writer = laspy.LasWriter(file, header, path.suffix == ".laz", closefd=False)
        for start in range(0, count, _PIECE_POINTS):
            numbers = np.arange(start, min(start + _PIECE_POINTS, count))
            rows = np.empty(len(numbers), record)
            x, y = numbers / count * side, abs(numbers % 8000 / 4000 - 1) * side
            if "shuffled" in path.name:
                x, y = random.uniform(0, side, (2, len(rows)))
            rows["x"], rows["y"] = x + _CORNER[0], y + _CORNER[1]
            rows["z"] = 20 + 5 * np.sin(x / 30) + random.exponential(0.5, len(rows))
            rows["intensity"] = random.integers(2800, size=len(rows))
            rows["classification"] = 2 + (x // 7 + y // 9) % 5
            if path.suffix == ".ply":
                file.write(rows.tobytes())
            else:
                points = laspy.ScaleAwarePointRecord.zeros(len(rows), header=header)
                for name in fields:
                    points[name] = rows[name]
                writer.write_points(points)
        if path.suffix != ".ply":
            writer.close()
    draft.rename(path)


def survey(name: str, share: float = 1) -> Path:
    """It is written by another process, since a child's peak memory starts from its parent's."""
    count = round(POINTS * arguments().size * share)
    if not (path := arguments().folder / f"survey-{count}-{name}").exists():
        (process := multiprocessing.Process(target=write_survey, args=(path, count))).start()
        process.join()
    return path


def convert(source: Path, *options: object) -> Run:
    clear(out := arguments().folder / "out")
    return run(DSPREP, "clouds", source, "-o", out, "-j", 1, "-q", *options)


def time_taken() -> None:
    for name, options in (
        ("strips.laz", ()),
        ("strips.las", ()),
        ("strips.las", ("--dl", 0.3)),
        ("strips.ply", ()),
        ("shuffled.ply", ()),
    ):
        plain = partial(convert, source := survey(name), *options)
        convert(survey(name, 0.001), *options, "--tile", TILE)  # This compiles the kernels.
        jobs = {"whole": plain, "tiles": partial(plain, "--tile", TILE, "--holdout", "val=0.2")}
        whole, tiles = in_turns(jobs, source).values()
        measure = " ".join(map(str, [f"--tile on {name}", *options]))
        report(f"{measure}, in CPU time", tiles.cpu_seconds, "no --tile", whole.cpu_seconds)


def memory() -> None:
    for share in (0.25, 0.5, 1, 2):
        source = survey("strips.las", share)
        whole, tiles = (convert(source, *own).peak_bytes / 1e6 for own in ((), ("--tile", TILE)))
        print(f"{source.name}: {whole:,.0f} MB whole, and {tiles:,.0f} MB with --tile", flush=True)


if __name__ == "__main__":
    run_sections({"time": time_taken, "memory": memory})
