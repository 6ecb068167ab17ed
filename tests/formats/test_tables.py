import pytest

from prepare import DataError
from prepare.formats.source import Member
from prepare.formats.tables import TextTable, whole_number


@pytest.fixture
def table(tmp_path):
    def table(data):
        (tmp_path / "list").write_bytes(data)
        return TextTable.read(Member.at(tmp_path / "list"))

    return table


@pytest.mark.parametrize(
    "text", ["é\nb\n", "\ufeffé\r\n\r\nb", '"é";;\r;;\r"b";;\r', "# a\né,\n\t\nb\t\n"]
)
def test_a_list_as_people_save_it(table, text):
    assert [line.entry for line in table(text.encode()).entries()] == ["é", "b"]


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("utf-16", 1), ("mac-roman", 2)])
def test_another_encoding_is_named_as_the_cause(table, encoding, line):
    with pytest.raises(DataError, match=f"list, line {line}: this is not UTF-8"):
        table("a\nné\n".encode(encoding)).entries()


@pytest.mark.parametrize("separator", ",;\t|")
def test_the_header_tells_the_separator(table, separator):
    text = "My classes, 2024\n\nValue~Class Name\n7~a b\n".replace("~", separator)
    header = table(text.encode()).header(lambda titles: "value" in titles)
    assert header == (3, separator, ["value", "class_name"])


def test_whole_numbers():
    cells = ["1", "+1", "1.0", "1,0", "1.000e+00", "1.5", "one", "", "1e99"]
    assert list(map(whole_number, cells)) == [1] * 5 + [None] * 4
