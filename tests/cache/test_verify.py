import h5py
import pytest

import prepare
from prepare import DataError
from prepare.layouts.opening import read
from prepare.layouts.opening import verified as verify


def convert(source, format, split="train"):
    return prepare.modelnet40(source, dl=1, split=split, format=format).outputs[0].path


def flip(path, at):
    with path.open("r+b") as file:
        file.seek(at)
        byte = file.read(1)[0]
        file.seek(at)
        file.write(bytes([byte ^ 0x04]))


@pytest.mark.parametrize(
    "column", ["name", "label", "points", "points_offsets", "normals", "normals_offsets"]
)
def test_names_the_column_of_any_flipped_byte_in_hdf5(source, column):
    path = convert(source, "hdf5", "test")
    with h5py.File(path) as file:
        start, size = file[column].id.get_offset(), file[column].nbytes
    for at in range(start, start + size):
        flip(path, at)
        with pytest.raises(DataError, match=rf"checksum in column '{column}' \(samples 0 to 1\)\."):
            verify(path)
        flip(path, at)
    assert verify(path)["samples"] == 2


@pytest.mark.parametrize("column", ["label", "points", "normals"])
def test_names_the_column_in_a_pickle(source, column):
    path = convert(source, "kpconv")
    cache = prepare.open_cache(path)
    data = read(path)[1].arrays["label"] if column == "label" else cache[4][column]
    flip(path, path.read_bytes().index(data.tobytes()))
    with pytest.raises(DataError, match=f"checksum in column '{column}'"):
        verify(path)


def test_finds_a_flip_anywhere_in_a_pickle(source):
    path = convert(source, "kpconv", "test")
    for at in range(path.stat().st_size):
        flip(path, at)
        with pytest.raises(DataError):
            verify(path)
        flip(path, at)


def test_a_flip_that_hdf5_passes_is_in_padding(source):
    path = convert(source, "hdf5", "test")
    expected = verify(path), read(path)[1].checksums()
    for at in range(path.stat().st_size):
        flip(path, at)
        try:
            manifest = verify(path)
        except DataError:
            pass
        else:
            assert (manifest, read(path)[1].checksums()) == expected
        flip(path, at)
