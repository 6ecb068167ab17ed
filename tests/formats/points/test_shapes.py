import io
import re
from decimal import Context, Decimal, localcontext

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prepare import DataError
from prepare.formats.points.shapes import parse_shape
from prepare.formats.source import Member

CLEAN = (
    "-0.054090,-0.112600,0.930700,-0.000000,0.600000,-0.800000\n"
    "0.250000,-0.007621,1.001000,1.000000,1.000000,1.000000\n"
    "-0.244800,0.429600,0.043160,-0.653300,0.756900,-0.018921\n"
)
SECOND = "0.250000"


def parse(text):
    data = text if isinstance(text, bytes) else text.encode()
    return np.hstack(parse_shape(data, Member(None, "a/a_1.txt", len(data), 0)))


def loadtxt(text):
    return np.loadtxt(io.StringIO(text), np.float32, delimiter=",", ndmin=2)


def each_number(change, text=CLEAN):
    return re.sub(r"[-.\d]+", lambda number: change(number[0]), text)


def in_columns(order):
    rows = (line.split(",") for line in CLEAN.splitlines())
    return "".join(",".join(row[i] for i in order) + "\n" for row in rows)


RESAVED = {
    "as it is": CLEAN,
    "spaces": CLEAN.replace(",", " "),
    "aligned": each_number(lambda n: f"{n:>12}").replace(",", ""),
    "comma and space": CLEAN.replace(",", ", "),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "quoted": each_number(lambda n: f'"{n}"'),
    "quoted decimal commas": each_number(lambda n: f'"{n.replace(".", ",")}"'),
    "quoted lines": "".join(f'"{line}"\n' for line in CLEAN.splitlines()),
    "savetxt": each_number(lambda n: f"{np.float32(n):.18e}"),
    "capital exponents": each_number(lambda n: f"{float(n):+E}"),
    "shortest": each_number(lambda n: f"{float(n):g}"),
    "no leading zeros": CLEAN.replace("0.", "."),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "BOM": "\ufeff" + CLEAN,
    "no last newline": CLEAN.rstrip(),
    "blank lines": "\n \n" + CLEAN.replace("\n", "\n\n"),
    "empty rows": ",,,,,\n" + CLEAN.replace("\n", "\n,,,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "comments": "# 1, 2, 3\n" + CLEAN.replace("\n", " # a; b\n# c\n"),
    "header": "x,y,z,nx,ny,nz\n" + CLEAN,
    "title and header": 'Scan 12,,,\n\n"X","Y","Z","Nx","Ny","Nz"\n' + CLEAN,
    "title in Latin-1": "Stühle\n".encode("latin-1") + CLEAN.encode(),
    "pandas header": "0,1,2,3,4,5\n" + CLEAN,
    "point count": "//X,Y,Z,Nx,Ny,Nz\n3\n" + CLEAN,
    "units": "Scan 2024-05-01 12:30\nY (m),X (m),Z (m),u,v,w\n" + in_columns([1, 0, 2, 3, 4, 5]),
    "prose": "# up z y x then\n" + CLEAN,
    "named in another order": "normal_x,normal_y,normal_z,X,Z,Y\n" + in_columns([3, 4, 5, 0, 2, 1]),
}


@pytest.mark.parametrize("text", RESAVED.values(), ids=RESAVED)
def test_a_resaved_file_gives_the_same_cloud(text):
    assert parse(text).tobytes() == loadtxt(CLEAN).tobytes()


def test_a_cloud_may_have_no_normals():
    assert parse(in_columns([0, 1, 2])).tobytes() == loadtxt(CLEAN)[:, :3].tobytes()


def test_a_last_number_may_be_short_where_others_are_too():
    assert parse("1,2.5,3\n0.25,0.25,0.5").tolist() == [[1, 2.5, 3], [0.25, 0.25, 0.5]]


@st.composite
def near_a_tie(draw):
    """A decimal at, or a hair from, the midpoint of two float32 values."""
    low = np.float32(draw(st.floats(0, 2.0**120, width=32)))
    with localcontext(Context(prec=200)):
        tie = (Decimal(float(low)) + Decimal(float(np.nextafter(low, np.float32(np.inf))))) / 2
        return (
            f"{tie * (1 + draw(st.integers(-9, 9)) * Decimal(10) ** draw(st.integers(-25, -12))):e}"
        )


@settings(max_examples=500)
@given(
    st.lists(
        near_a_tie()
        | st.floats(-1e38, 1e38).map(repr)
        | st.from_regex(
            r"[+-]?([0-9]{1,22}\.?|[0-9]{0,3}\.[0-9]{1,30})([eE](\+?[0-9]|-[0-9]{1,3}))?",
            fullmatch=True,
        ),
        min_size=3,
        max_size=3,
    )
)
def test_any_spelling_has_the_bits_of_loadtxt(numbers):
    text = f"1,2,3\n{','.join(numbers)}\n4,5,6\n"
    assert parse(text).tobytes() == loadtxt(text).tobytes()


BAD = {
    "cut in a row": (CLEAN[:-22] + "\n", "line 3: expected 6 numbers, found 4"),
    "cut in a number": (CLEAN[:-3], "line 3: the file ends within a number"),
    "cut at a sign": (CLEAN[:-9], "line 3: the file ends within"),
    "cut, after a header": (
        "x\r\n\r\n" + CLEAN[:-22].replace("\n", "\r\n"),
        "line 5: the file ends",
    ),
    "NaN": (CLEAN.replace(SECOND, "nan"), "line 2: expected a finite float32 number, found 'nan'"),
    "NaN in all of row 1": ("nan," * 5 + "nan\n" + CLEAN, "line 1: expected a finite"),
    "spreadsheet errors": (CLEAN + "#N/A," * 5 + "#N/A\n", "line 4: expected a number"),
    "old infinity": (CLEAN.replace("-0.018921", "1.#INF"), "line 3: expected a number"),
    "typeset minus in row 1": (
        "\u22121.0,\u22122.0,\u22123.0\n1,2,3\n",
        "line 1: expected a number",
    ),
    "too large": (CLEAN.replace(SECOND, "1e39"), "line 2: expected a finite float32"),
    "empty field": (CLEAN.replace(SECOND, ""), "line 2: .* found an empty field"),
    "fused numbers": ("1 2 3\n1 2-3\n", "line 2: expected 3 numbers, found 2"),
    "two decimal marks": ("0,5;1;2\n1.000;1;2\n", "line 2: expected a decimal comma"),
    "seven columns": ("1,2,3,4,5,6,7\n", "expected 6 numbers .* or 3, found 7"),
    "wrong point count": ("4\n" + CLEAN, "line 1: this header promises 4 rows, and 3 follow"),
    "header or point": ("0,1,2\n0.5,0.5,0.5\n", "line 1: 0,1,2 could be a header or a point"),
    "no z": ("x,y,label\n2.5,1.5,3\n", "the header names x and y, but no z"),
    "empty": ("", "line 1: .* an empty file"),
    "only a header": ("x,y,z\n", "line 1: .* only other text"),
    "UTF-16": (CLEAN.encode("utf-16"), "line 1: expected UTF-8 text"),
    "endless line": (CLEAN + "1," * 40_000, "line 4: a line is over the limit"),
}


@pytest.mark.parametrize(("text", "message"), BAD.values(), ids=BAD)
def test_bad_text_is_named_by_file_and_line(text, message):
    with pytest.raises(DataError, match=f"^a/a_1.txt[,:] {message}"):
        parse(text)


def test_a_cut_is_noticed_anywhere_but_between_rows():
    for length in range(CLEAN.index("\n") + 2, len(CLEAN)):
        if "\n" not in CLEAN[length - 1 : length + 1]:
            with pytest.raises(DataError):
                parse(CLEAN[:length])


@settings(max_examples=1000)
@given(st.lists(st.sampled_from([*'019-+.e,; \t\n\r"#x\xff', "1,2,3\n", "0.5"]), max_size=30))
def test_any_text_gives_a_cloud_or_a_data_error(pieces):
    try:
        cloud = parse("".join(pieces))
    except DataError:
        return
    assert len(cloud) > 0
    assert np.isfinite(cloud).all()
