import csv

import polars as pl
from hypothesis import example, given
from hypothesis import strategies as st

from riskcurve.core.csv_text import write_csv
from riskcurve.tables.opening import read_table


@given(st.lists(st.text("'=+-@\t\r\n \",a0", min_size=1, max_size=5), min_size=1, max_size=20))
@example(["=1+1", "'=x", "''@", "'tis", "-5", " =x", "007"])
def test_no_cell_starts_a_formula_and_all_read_back(tmp_path_factory, texts):
    path = tmp_path_factory.mktemp("csv") / "out.csv"
    write_csv(pl.DataFrame({"n": range(len(texts)), "text": texts}), path)
    with path.open(newline="") as file:
        cells = [row["text"] for row in csv.DictReader(file)]
    assert not any(cell.lstrip(" ").startswith(tuple("=+-@\t\r")) for cell in cells)
    read = read_table(path, ["n", "text"]).text("text").to_list()
    assert read == [text.strip() or None for text in texts]


def test_numbers_are_not_guarded_and_booleans_are_digits(tmp_path):
    write_csv(pl.DataFrame({"score": [-0.5], "success": [True]}), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "score,success\n-0.5,1\n"
