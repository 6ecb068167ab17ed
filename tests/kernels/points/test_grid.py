import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from prepare import grid_subsample

f32 = np.float32


def plain_grid(points, features, labels, dl):
    dl = f32(dl)
    origin = np.floor(points.min(axis=0) * (f32(1) / dl)) * dl
    cells = {}
    for index, cell in enumerate(np.floor((points - origin) / dl)):
        cells.setdefault(tuple(cell), []).append(index)
    rows = list(cells.values())
    votes = [Counter(labels[members].tolist()) for members in rows]
    return (
        np.array([sum(points[members], f32(0)) * f32(1.0 / len(members)) for members in rows]),
        np.array([sum(features[members], f32(0)) / f32(len(members)) for members in rows]),
        np.array([max(sorted(tally), key=tally.get) for tally in votes]),
    )


def assert_same_bits(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert ours.tobytes() == theirs.tobytes()


@given(st.data(), st.integers(1, 60), st.integers(1, 5), st.sampled_from([0.02, 0.03, 0.3, 7]))
def test_matches_the_plain_version(data, count, width, dl):
    on_a_boundary = st.integers(-5, 5).map(lambda cell: float(f32(cell * dl)))
    numbers = st.floats(-1, 1, width=32) | on_a_boundary
    points = data.draw(arrays(f32, (count, 3), elements=numbers))
    features = data.draw(arrays(f32, (count, width), elements=numbers))
    labels = data.draw(arrays(np.int64, count, elements=st.integers(-2, 2)))
    found = grid_subsample(points, features, labels, dl=dl)
    assert_same_bits(found, plain_grid(points, features, labels, dl))


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (0.1, -3), (1000, 0), (2, 4e6)])
def test_matches_the_plain_version_on_large_clouds(scale, shift):
    random = np.random.default_rng(0)
    points = (random.random((5000, 3)) * scale + shift).astype(f32)
    features, labels = random.random((5000, 3), f32), random.integers(0, 4, 5000)
    found = grid_subsample(points, features, labels, dl=0.05)
    assert_same_bits(found, plain_grid(points, features, labels, 0.05))


def test_a_point_below_the_origin_has_a_cell_of_its_own():
    dl = f32(0.02)
    candidates = np.nextafter(np.arange(-50, 50, dtype=f32) * dl, f32(-9))
    low = next(x for x in candidates if np.floor(x * (f32(1) / dl)) * dl > x)
    # Were the grid as wide as its cells from 0, (-1, 1) would be numbered as (1, 0).
    points = f32([[low, 0.03, 0], [low + 0.01, 0.03, 0], [low + 0.03, 0.01, 0]])
    assert grid_subsample(points, dl=0.02).tolist() == points.tolist()


def test_returns_what_it_was_given_in_the_shapes_given():
    points = [[0, 0, 0], [5, 5, 5], [0.5, 0, 0]]
    assert grid_subsample(points, dl=1).tolist() == [[0.25, 0, 0], [5, 5, 5]]
    assert grid_subsample(points, [1, 7, 2], dl=1)[1].tolist() == [1.5, 7]
    _, labels = grid_subsample(points, labels=np.uint8([[9, 1], [4, 4], [3, 1]]), dl=1)
    assert (labels.dtype, labels.tolist()) == (np.uint8, [[3, 1], [4, 4]])
    assert grid_subsample(np.empty((0, 3)), dl=1).shape == (0, 3)


def test_takes_strided_arrays_and_leaves_them_alone():
    table = np.random.default_rng(0).random((100, 6), f32)
    expected = grid_subsample(table[:, :3].copy(), table[:, 3:].copy(), dl=0.3)
    assert_same_bits(
        grid_subsample(np.asfortranarray(table[:, :3]), table[:, 3:], dl=0.3), expected
    )
    assert table.flags.writeable


def test_dl_zero_copies_every_point():
    points = f32([[-0.0, 1, 2], [-0.0, 1, 2]])
    kept = grid_subsample(points, dl=0)
    assert kept.tobytes() == points.tobytes()
    assert not np.shares_memory(kept, points)


def test_memory_follows_the_points_and_not_the_extent():
    points = np.random.default_rng(0).random((200_000, 3), f32) * 1000
    grid_subsample(points[:1], dl=0.02)
    tracemalloc.start()
    cells = grid_subsample(points, dl=0.002)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(cells) == len(points)
    assert cells.nbytes < peak < 60 * len(points)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"points": [[0, 0]]}, r"shape \(n, 3\)"),
        ({"points": [[0, 0, 0], [0, np.nan, 0]]}, "finite"),
        ({"points": [[0, 0, 0], [0, -np.nan, 0]]}, "finite"),
        ({"points": [[0, 0, -np.inf]]}, "finite"),
        ({"points": [[0, 0, 0], [1e10, 0, 0]]}, "along one axis"),
        ({"points": [[0, 0, 0], [1e9, 1e9, 1e9]]}, "bounding box"),
        ({"features": [1, 2]}, "features must have shape"),
        ({"labels": [0.5]}, "labels must be integers"),
        ({"dl": -1}, "dl must be"),
        ({"dl": float("nan")}, "dl must be"),
    ],
)
def test_refuses(arguments, message):
    with pytest.raises(ValueError, match=message):
        grid_subsample(**{"points": [[0, 0, 0]], "dl": 1, **arguments})
