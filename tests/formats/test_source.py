import zipfile

import pytest

from prepare import DataError
from prepare.formats.source import Source


def zipped(path, members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def test_a_zip_is_listed_as_a_tree_without_strays(tmp_path):
    names = ["./top/a.txt", "top\\b\\c.txt", "top/._a.txt", "__MACOSX/top/._a.txt"]
    source = Source.at(zipped(tmp_path / "a.zip", dict.fromkeys(names, "text")))
    top = source.inside("top")
    assert (source.names(folders=True), source.names(folders=False)) == (["top"], [])
    assert (top.names(folders=True), top.names(folders=False)) == (["b"], ["a.txt"])
    assert top.member("b/c.txt").read(limit=4) == b"text"


def test_a_replaced_zip_is_read_again(tmp_path):
    for text in (b"old", b"newer"):
        assert Source.at(zipped(tmp_path / "a.zip", {"a": text})).member("a").read(9) == text


def test_a_damaged_member_is_named(tmp_path):
    path = zipped(tmp_path / "a.zip", {"a.txt": "0.123456"})
    path.write_bytes(path.read_bytes().replace(b"0.123456", b"0.123457"))
    with pytest.raises(DataError, match=r"a\.txt: cannot be read \(Bad CRC"):
        Source.at(path).member("a.txt").read(99)


def test_a_member_over_the_limit_is_refused(tmp_path):
    path = zipped(tmp_path / "a.zip", {"a": bytes(10**6)}, zipfile.ZIP_DEFLATED)
    with pytest.raises(DataError, match="1,000,000 bytes is over the limit of 1,000"):
        Source.at(path).member("a").read(1000)


def test_half_a_download_is_called_that(tmp_path):
    path = zipped(tmp_path / "a.zip", {"a": bytes(1000)})
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(DataError, match="may be incomplete"):
        Source.at(path).names(folders=True)


def test_utf8_names_that_a_zip_does_not_flag(tmp_path):
    path = zipped(tmp_path / "a.zip", {"12345.jpg": "text"})
    path.write_bytes(path.read_bytes().replace(b"12345", "é猫".encode()))
    assert Source.at(path).member("é猫.jpg").read(9) == b"text"
