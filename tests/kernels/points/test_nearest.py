import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prepare import nearest
from prepare.kernels.points.patches import nearest_few, patches_of, within
from prepare.kernels.points.wide_grid import cells_of_wide


def squares(queries, points):
    gaps = (queries[:, None] - points[None]) ** 2
    return gaps[..., 0] + gaps[..., 1] + gaps[..., 2]


def cloud(kind, count, random):
    points = random.random((count, 3))
    if kind == "lattice":
        points = np.round(points * 4)
    elif kind == "outliers":
        points[::7] *= 10.0 ** random.integers(8, size=(len(points[::7]), 1))
    elif kind == "crowd":
        points[count // 9 :] *= 1e-4
    return np.float32(points)


KINDS = st.sampled_from(["even", "lattice", "outliers", "crowd"])


@settings(max_examples=60)
@given(
    KINDS,
    KINDS,
    st.sampled_from([0, 1, 50, 2500]),
    st.sampled_from([1, 9, 1500]),
    st.integers(0, 9),
)
def test_matches_brute_force(query_kind, kind, asked, held, seed):
    random = np.random.default_rng(seed)
    queries, points = cloud(query_kind, asked, random), cloud(kind, held, random)
    assert np.array_equal(nearest(queries, points), squares(queries, points).argmin(axis=1))
    assert np.array_equal(nearest(points, points), squares(points, points).argmin(axis=1))


@pytest.mark.parametrize("kind", ["even", "lattice", "outliers", "crowd"])
def test_slabs_lose_no_neighbour_across_their_edges(kind, monkeypatch):
    monkeypatch.setattr("prepare.kernels.points.nearest._SLAB_POINTS", 300)
    random = np.random.default_rng(0)
    queries, points = cloud(kind, 2500, random), cloud(kind, 900, random)
    assert np.array_equal(nearest(queries, points), squares(queries, points).argmin(axis=1))


def test_refusals():
    for points, message in (
        (np.zeros((0, 3)), "empty"),
        ([[np.nan] * 3], "finite"),
        ([1], "shape"),
    ):
        with pytest.raises(ValueError, match=message):
            nearest([[0, 0, 0]], points)


@given(KINDS, st.sampled_from([1, 130, 900]), st.sampled_from([0.01, 0.3, 9.0]))
def test_patches_find_what_brute_force_does(kind, count, radius):
    points = cloud(kind, count, np.random.default_rng(0))
    patches, distances = patches_of(points), squares(points[-1:], points)[0]
    assert (
        sorted(within(patches, points[-1], radius))
        == np.flatnonzero(distances <= radius**2).tolist()
    )
    found = distances[nearest_few(patches, points[-1], 200)]
    np.testing.assert_allclose(found, np.sort(distances)[:200], rtol=1e-5)


@pytest.mark.parametrize("outlier", [1e4, 1e30])
def test_a_wide_grid_is_not_blurred_by_an_outlier(outlier):
    points = np.random.default_rng(0).normal(0, 0.05, (70_000, 3)).astype(np.float32)
    points[[5, 69_000]] = -outlier
    cells, counts = cells_of_wide(points, 0.01)
    _, expected = np.unique(np.floor(points.astype(float) / 0.01), axis=0, return_inverse=True)
    assert len({*zip(cells, expected.ravel(), strict=True)}) == len(counts) == expected.max() + 1
    assert np.array_equal(counts, np.bincount(cells))
