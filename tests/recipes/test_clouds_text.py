"""Text as people save it gives the clean file's points, or a message that names the cause."""

import numpy as np
import pytest

import prepare
from prepare import DataError
from tests.mask_sets import write

POINTS = [[1.5, 2.5, 3.5], [4.5, 5.5, 6.5]]


def convert(root, files, **options):
    result = prepare.clouds(write(root, files), workers=1, **options)
    return [prepare.open_cache(output.path) for output in result.outputs]


@pytest.mark.parametrize(
    "text",
    [
        "x,y,z,note\n1.5,2.5,3.5,big old oak tree\n4.5,5.5,6.5,pole\n",
        'x,y,z,note\n1.5,2.5,3.5,\n4.5,5.5,6.5,"a, b"\n',
        "x,y,z,note\n1.5,2.5,3.5,a;b\n4.5,5.5,6.5,c\n",
        "Y (m),X (m),Z (m)\n2.5,1.5,3.5\n5.5,4.5,6.5\n",
        "z[m] y[m] x[m]\n3.5 2.5 1.5\n6.5 5.5 4.5\n",
        "'z','y','x'\nm,m,m\n3.5,2.5,1.5\n6.5,5.5,4.5\n",
        "Northing;Easting;Elevation\n2.5;1.5;3.5\n5.5;4.5;6.5\n",
        "x,y,z,label\n1.5,2.5,3.5,1\n4.5,5.5,6.5,2",
        "x\tPoint ID\ty\tz\n1.5\t\t2.5\t3.5\n4.5\ta b\t5.5\t6.5\n",
        "\tx\ty\tz\n0\t1.5\t2.5\t3.5\n1\t4.5\t5.5\t6.5\n",
        "Scan 2024-05-01 12:30\n1.5 2.5 3.5\n4.5 5.5 6.5\n",
        "My room scan\n1.5 2.5 3.5\n4.5 5.5 6.5\n",
        "2024\n//X Y Z\n2\n1.5 2.5 3.5\n4.5 5.5 6.5\n",
        '"1,5","2,5","3,5"\n"4,5","5,5","6,5"\n',
        "day;x;y;z\n01.05.2024;1,5;2,5;3,5\n02.05.2024;4,5;5,5;6,5\n",
        "x|y|z\n1.5|2.5|3.5\n4.5|5.5|6.5\n",
        "# Exported with z up, y forward, x right\n1.5 2.5 3.5\n4.5 5.5 6.5\n",
        "# axes z y x\n1.5 2.5 3.5\n4.5 5.5 6.5\n",
        "# Format: z y x\n3.5 2.5 1.5\n6.5 5.5 4.5\n",
        "% z y x in metres\n3.5 2.5 1.5\n6.5 5.5 4.5\n",
        "y,x,z\n# z,y,x\n2.5,1.5,3.5\n5.5,4.5,6.5\n",
        "2024 05 01\nz,y,x\n3.5,2.5,1.5\n6.5,5.5,4.5\n",
        "Return #,z,y,x\n1,3.5,2.5,1.5\n2,6.5,5.5,4.5\n",
    ],
)
def test_the_same_points(text, tmp_path):
    assert convert(tmp_path, {"a.tsv": text})[0][0]["points"].tolist() == POINTS


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x,y,z\n,0.5,1\n1.5,2.5,3.5\n", "line 2.*empty field"),
        ("x,y,z\n0.5,,\n1.5,2.5,3.5\n", "line 2.*empty field"),
        ("x,y,z\n\u22120.5,\u22121,\u22122\n1.5,2.5,3.5\n", "line 2"),
        ("x y label\n0.5 1.5 1\n", "found x, y, label.*`columns`"),
        ("c,b,a\n0.5,1.5,1\n", "found c, b, a"),
        ("0\t1\t2\n1.5\t2.5\t3.5\n", "header or a point"),
        ("0;1;2\n10;20;30\n", "header or a point"),
        ('1.5,"2,500",3.5\n', "expected 3 numbers, found 4"),
        ("1.5\t2,500\t3.5\n", "no commas within numbers"),
        ("1,500.5\t2,500.5\t3\n", "no commas within numbers"),
        ("x,y,z,label\n1.5,2.5,3.5,wall\n", "labels must be numbers"),
        ("0 1 2\n1.5 2.5 3.5\n", "header or a point"),
    ],
)
def test_refused(text, words, tmp_path):
    with pytest.raises(DataError, match=words):
        convert(tmp_path, {"a.csv": text})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        *(
            (f"{title}\nfloor\nwall\n", "heading")
            for title in (
                *("Classes:", "Label name", "ClassName", "type", "x", "sep=,"),
                *("0", "2", "Office 2024", "Room things\n", "Rooms\n"),
            )
        ),
        *((text, "heading") for text in ("value\n0\n1", "class\n1\n2")),
        *((text, "JSON") for text in ('["floor", "wall"]', '[\n"a",\n"b"\n]', "- floor\n- wall")),
        *(
            (text, "table")
            for text in (
                "name,id\nwall,1\nfloor,0",
                "1. floor\n2. wall",
                "wall 1\nfloor 0",
                "0=a\n1=b",
            )
        ),
    ],
)
def test_a_class_list_that_would_shift_names_is_refused(text, words, tmp_path):
    files = {"a.csv": "x,y,z,label\n1,1,1,0\n2,2,2,1\n", "c.txt": text}
    with pytest.raises(DataError, match=words):
        convert(tmp_path, files, classes=tmp_path / "c.txt")


@pytest.mark.parametrize("text", ["class 0\nclass 1", "0\n1", "3d\nclassroom"])
def test_such_names_are_a_list(text, tmp_path):
    files = {"a.csv": "x,y,z,label\n1,1,1,0\n2,2,2,1\n", "c.txt": text}
    (cache,) = convert(tmp_path, files, classes=tmp_path / "c.txt")
    assert cache.manifest["class_names"] == text.split("\n")


@pytest.mark.parametrize(
    "text", ["__ignore__\nfloor\nwall", "|value|name|\n|---|---|\n|0|floor|\n|1|wall|"]
)
def test_lines_that_name_no_class(text, tmp_path):
    files = {"a.csv": "x,y,z,label\n1,1,1,0\n2,2,2,1\n", "c.txt": text}
    (cache,) = convert(tmp_path, files, classes=tmp_path / "c.txt")
    assert cache.manifest["class_names"] == ["floor", "wall"]


def test_labels_may_lie_beside_a_cloud_of_any_format(tmp_path):
    np.save(tmp_path / "a.npy", POINTS)
    assert convert(tmp_path, {"a.labels": "4\n7\n"})[0][0]["labels"].tolist() == [4, 7]


def test_lists_and_label_files_as_people_name_them(tmp_path):
    files = {"a.txt": "1 1 1\n", "a.LABELS": "7\r", "b.txt": "2 2 2\n"}
    lists = {"train_list.txt": "Training rooms 2024\na.txt\n", "val_list.txt": f"{tmp_path}/b.txt"}
    train, val = convert(tmp_path, files | lists)
    assert (train[0]["labels"].tolist(), val[0]["name"]) == ([7], "b")


def test_a_kitti_scan_finds_its_labels_and_other_clouds_are_refused(tmp_path):
    scan = "sequences/00/velodyne/000000.bin"
    files = {scan: bytes(16), "sequences/00/labels/000000.label": np.uint32([40]).tobytes()}
    with pytest.raises(DataError, match=r"other\.xyz would be no part"):
        convert(tmp_path, files | {"other.xyz": "1 1 1\n"})
    (output,) = prepare.clouds(tmp_path / scan, workers=1).outputs
    assert prepare.open_cache(output.path)[0]["labels"].tolist() == [8]
