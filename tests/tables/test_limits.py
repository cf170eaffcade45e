import io
import zipfile

import pytest
import xlsxwriter

from riskcurve import InputError, read
from riskcurve.tables import limits
from tests.support.inputs import write, write_lines
from tests.support.logs import zstd_zip


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.csv", "behavior,success\n{},1\n"), ("a.jsonl", '{{"behavior": "{}", "success": 1}}\n')],
)
def test_a_long_line(tmp_path, monkeypatch, name, text):
    monkeypatch.setattr(limits, "LINE", 1000)
    assert read(write(tmp_path / name, text.format("x" * 900))).cells
    with pytest.raises(InputError, match="longer than the limit of 1,000"):
        read(write(tmp_path / name, text.format("x" * 1001)))


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_deep_nesting(tmp_path, name):
    with pytest.raises(InputError, match="nested deeper"):
        read(write(tmp_path / name, '{"a": ' + "[" * 100_000 + "]" * 100_000 + "}"))


def test_a_large_document(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "DOCUMENT", 100)
    with pytest.raises(InputError, match="larger than the limit"):
        read(write(tmp_path / "a.json", '{"a": "' + "x" * 100 + '"}'))


def test_too_many_columns(tmp_path):
    with pytest.raises(InputError, match="2,000 columns"):
        read(write(tmp_path / "a.csv", "behavior,success" + ",x" * 2000 + "\n"))


@pytest.mark.parametrize(("stated", "message"), [(1 << 31, "unpacks to more"), (100, "its size")])
def test_an_archive_is_never_unpacked_past_the_limit_or_its_own_word(tmp_path, stated, message):
    (tmp_path / "a.eval").write_bytes(zstd_zip([("header.json", b" " * 10**6)], stated))
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.eval")


def test_a_workbook_that_unpacks_to_too_much(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MEMBER", 10**5)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 10**6)
    with pytest.raises(InputError, match="unpacks to more"):
        read(tmp_path / "a.xlsx")


def test_a_workbook_with_one_far_cell(tmp_path):
    with xlsxwriter.Workbook(saved := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "behavior")
        sheet.write("XFD1048576", 1)
    (tmp_path / "a.xlsx").write_bytes(saved.getvalue())
    with pytest.raises(InputError, match="1,048,576 rows by 16,384 columns"):
        read(tmp_path / "a.xlsx")


@pytest.mark.parametrize("each", [1, 50_000])
def test_too_many_keys(tmp_path, each):
    records = [{f"k{n + i}": 0 for i in range(each)} for n in range(0, 50_000, each)]
    with pytest.raises(InputError, match="2,000 columns"):
        read(write_lines(tmp_path / "a.jsonl", records))
