from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prepare import DataError
from prepare.formats.points.off import parse_mesh

CLEAN = "OFF\n4 2 0\n0 0 0\n1.5 0 0\n0 -20 0\n0 0 0.25\n3 0 1 2\n3 0 1 3\n"


def parsed(text):
    return [array.tolist() for array in parse_mesh(text.encode(), "x.off")]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("OFF\n", "OFF"),
        CLEAN.replace("OFF\n", "off ").replace("2 0\n", "2\n", 1),
        "\ufeff# A title\n" + CLEAN.replace("\n", " # note\r\n\r\n  "),
        CLEAN.replace("\n", "\r").replace(" ", "\t"),
        CLEAN.replace("1.5", "+15E-001").replace("0.25", ".25").replace("-20", "-2e1").strip(),
        "C" + CLEAN.replace("\n", " 255 0 0\n").replace(" 255 0 0", "", 2),
        CLEAN.replace("4 2", "4 4") + "2 0 1\n0\n",
    ],
)
def test_as_users_save_it(text):
    vertices = [[0, 0, 0], [1.5, 0, 0], [0, -20, 0], [0, 0, 0.25]]
    assert parsed(text) == [vertices, [[0, 1, 2], [0, 1, 3]]]


@given(
    st.lists(
        st.floats(-1e200, 1e200).filter(lambda x: not 0 < abs(x) < 1e-200), min_size=3, max_size=3
    )
)
def test_numbers(vertex):
    np.testing.assert_allclose(
        parsed(f"OFF1 0 0\n{' '.join(map(repr, vertex))}")[0], [vertex], 1e-14
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0 1 3", "0 1 4", "line 8: vertex 4 is out of range: there are 4"),
        ("0 1 3", "0 -1 3", "line 8: vertex -1 is out of range"),
        ("0 1 3", "0 1", "line 8: expected a face"),
        ("0 1 3", "0 1 3.5", "line 8: expected a face"),
        ("3 0 1 3\n", "", "too short for its 4 vertices and 2 faces"),
        ("4 2", "4 9999999999", "too short"),
        ("4 2", "4 1", "line 8: expected the end"),
        ("4 2", "3 3", "line 8: vertex 3 is out of range"),
        ("1.5", "1,5", "line 4: expected a vertex of 3 finite numbers, found '1,5 0 0'"),
        ("1.5", "nan", "line 4"),
        ("1.5", "1e999", "line 4"),
        ("1.5 0 0", "1.5 0", "line 4"),
        ("OFF", "ply", "line 1: expected OFF"),
        ("3 0 1 3", "1025" + " 0" * 1025, "over the limit of 1,024"),
    ],
)
def test_refusals(old, new, message):
    with pytest.raises(DataError, match=f"x.off.*{message}"):
        parsed(CLEAN.replace(old, new))


@given(st.integers(0, len(CLEAN)), st.integers(0, 9), st.text("0139 -.e#\r\n", max_size=6))
def test_any_damage_is_refused_or_gives_a_valid_mesh(at, length, new):
    with suppress(DataError):
        vertices, triangles = parsed(CLEAN[:at] + new + CLEAN[at + length :])
        assert all(0 <= index < len(vertices) for triangle in triangles for index in triangle)


@pytest.mark.parametrize("start", range(9))
@pytest.mark.parametrize("step", [1, -1])
def test_a_concave_polygon_keeps_its_area_and_its_side(start, step):
    outline = [(0, 0), (1, 0), (3, 0), (3, 3), (2, 3), (2, 1), (1, 1), (1, 3), (0, 3)]
    vertices = "".join(f"{x} 5 {z}\n" for x, z in outline)
    ring = " ".join(str((start + step * corner) % 9) for corner in range(9))
    vertices, triangles = parse_mesh(f"OFF9 1 0\n{vertices}9 {ring}".encode(), "x")
    a, b, c = vertices[triangles].swapaxes(0, 1)
    areas = np.cross(b - a, c - a)[:, 1] / -2 * step
    assert (areas.min(), areas.sum()) >= (0, 7)
    assert abs(areas).sum() == 7


def test_a_turned_polygon_whose_inner_corner_lies_on_a_diagonal():
    outline = np.array([(0, 0, 0), (2, 0, 0), (2, 1, 0), (1, 1, 0), (1, 2, 0), (0, 2, 0)])
    random = np.random.default_rng(0)
    for turn in np.linalg.qr(random.normal(size=(2000, 3, 3)))[0]:
        corners = np.roll(outline, random.integers(6), axis=0) @ turn
        lines = "".join("{:f} {:f} {:f}\n".format(*corner) for corner in corners)
        vertices, triangles = parse_mesh(f"OFF6 1#\n{lines}6 0 1 2 3 4 5".encode(), "x")
        a, b, c = vertices[triangles].swapaxes(0, 1)
        assert np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() == pytest.approx(6, abs=1e-3)
