"""Measures `dsprep clouds`, its readers and kernels, and batches of spheres."""

import io
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import one_thread  # noqa: F401

# isort: split
import clouds_baseline
import laspy
import msgspec
import numpy as np
import plyfile
import pyarrow.csv
from measure import DSPREP, Run, arguments, clear, in_turns, report, run, side_by_side
from pykdtree.kdtree import KDTree
from scipy.spatial import cKDTree

import prepare
from prepare.formats.points.text import text_scan
from prepare.formats.source import Member
from prepare.loading.kind import generator
from prepare.recipes.clouds.convert import CloudsRecipe
from prepare.recipes.clouds.sample import write_sample
from prepare.recipes.clouds.survey import decide

DL, ROOMS, ROOM_POINTS = 0.03, 30, 1_000_000


def compare(measure: str, ours: Any, peer: str, theirs: Any, rounds: int = 5) -> None:
    own, other = side_by_side([(lambda _: ours(), [0]), (lambda _: theirs(), [0])], rounds)
    report(measure, own, peer, other)


def text(table: Any, spelling: str) -> None:
    np.savetxt(file := io.BytesIO(), table, [spelling] * 3 + ["%d"] * 3)
    data = file.getvalue()
    options = pyarrow.csv.ReadOptions(use_threads=False, autogenerate_column_names=True)
    compare(
        f"Text, {spelling}",
        lambda: list(text_scan(io.BytesIO(data), Member.at(Path(__file__))).read(range(6))),
        "pyarrow.csv",
        lambda: pyarrow.csv.read_csv(
            pyarrow.py_buffer(data), options, pyarrow.csv.ParseOptions(delimiter=" ")
        ),
    )


def kernels(room: dict[str, Any]) -> None:
    points, colours = room["points"], room["colors"]
    for spelling in ("%.3f", "%.8f", "%g"):
        text(np.c_[points * 1.00001, colours * 255][:300_000], spelling)
    if find_spec("open3d"):
        import open3d

        cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points.astype(float)))
        cloud.colors = open3d.utility.Vector3dVector(colours.astype(float))
        ours = partial(prepare.grid_subsample, points, colours, room["labels"], dl=DL)
        compare(
            "Grid with colours and labels", ours, "Open3D", partial(cloud.voxel_down_sample, DL)
        )
    kept = prepare.grid_subsample(points, dl=DL)
    for name, tree in (("pykdtree", KDTree), ("cKDTree", cKDTree)):
        compare(
            "nearest",
            partial(prepare.nearest, points, kept),
            name,
            lambda t=tree: t(kept).query(points),
        )


def binary(room: dict[str, Any], folder: Path) -> None:
    """The peers read the same fields into arrays. dsprep goes on to the finished block."""
    names = ["x", "y", "z", "red", "green", "blue", "label"]
    columns = [*room["points"].T, *(room["colors"].T * 255).astype("u1"), room["labels"]]
    plyfile.PlyData(
        [plyfile.PlyElement.describe(np.rec.fromarrays(columns, names=names), "vertex")]
    ).write(folder / "a.ply")
    las = laspy.LasData(laspy.LasHeader(point_format=3))
    las.xyz, las.classification = room["points"], room["labels"]
    las.red, las.green, las.blue = (room["colors"].T * 65535).astype("u2")
    las.write(folder / "a.las")
    for path, peer, read, fields in (
        (folder / "a.ply", "plyfile", lambda p: plyfile.PlyData.read(p)["vertex"], names),
        (folder / "a.las", "laspy", laspy.read, [*names[:6], "intensity", "classification"]),
    ):
        recipe = CloudsRecipe(path)
        (cloud,) = recipe.find().inputs
        cloud.look = msgspec.json.encode(recipe.look(cloud))
        (decisions,) = decide([cloud], None, recipe).values()
        compare(
            f"Reading {path.suffix}",
            partial(recipe.read, cloud, decisions),
            peer,
            lambda path=path, read=read, fields=fields: [
                np.array(d[n]) for d in [read(path)] for n in fields
            ],
        )


def spheres(cache: prepare.Cache) -> None:
    loader = prepare.Loader(cache, prepare.SphereBatches(epoch_steps=4))
    feed = loader._schedule.feed
    rooms, plan = [(cKDTree(room["points"]), room) for room in cache], feed.plan(0, 0, None)
    compare(
        "A batch of spheres",
        lambda: feed.build(plan[0], generator(0)),
        "SciPy and NumPy",
        lambda: clouds_baseline.spheres(
            rooms, plan[0][["cloud", "centre"]], loader.dataset.neighbor_limits, DL
        ),
    )


def main() -> None:
    count, out = round(ROOMS * arguments().size), arguments().folder / "out"
    if not (source := arguments().folder / f"clouds-{count}").exists():
        write_sample(draft := source.with_suffix(".draft"), count, points=ROOM_POINTS)
        draft.rename(source)

    def fresh(*command: object) -> Run:
        clear(out)
        return run(*command)

    command = DSPREP, "clouds", source, "--dl", DL, "--reproject", "-o", out, "-n", "rooms", "-q"
    fresh(*command)
    theirs, ours = in_turns(
        {
            "NumPy and SciPy": lambda: fresh(
                sys.executable, clouds_baseline.__file__, source, out, DL
            ),
            "dsprep clouds": lambda: fresh(*command),
        },
        source,
    ).values()
    report("dsprep clouds", ours.seconds, "NumPy and SciPy", theirs.seconds)
    spheres(prepare.open_cache(out / f"rooms_val_dl{DL}.h5"))
    room = prepare.open_cache(prepare.clouds(source / "Area_1/office_1", out=out).outputs[0].path)[
        0
    ]
    kernels(room)
    binary(room, out)


if __name__ == "__main__":
    main()
