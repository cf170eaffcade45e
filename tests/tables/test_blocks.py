"""Large files take another road than small ones, and must arrive at the same place."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from riskcurve import InputError, read
from riskcurve.tables import blocks, delimited, records
from tests.support.inputs import write

HEADER = "behavior,attempt,success,reply\n"
ROWS = [f'b{n // 5},{n % 5},{n % 3 == 0},"Well, ""no""\nthanks"\n' for n in range(20)]
ODD_ROWS = [
    "",
    "\n\r\n",
    "z,1\n",
    "z,1,1,a,b\n",
    'z,1,1,5" a\ny,1,1,6" b\n',
    'z,1,1,"open\n',
    'z, "1", "1", "a,b"\n',
    "# a remark\n",
    "z,1,maybe,\n",
    " z ,7,1,'=x\r\n",
    HEADER,
    ROWS[0],
]


def outcome(path, large):
    with pytest.MonkeyPatch.context() as patch:
        if large:
            patch.setattr(blocks, "BLOCK", 200)
            for module in (delimited, records):
                patch.setattr(module, "SMALL_FILE", 0)
        try:
            (cell,) = read(path).cells
            return cell.counts.rows(), cell.rows.collect().rows(), cell.warnings
        except InputError as error:
            return str(error)


@pytest.mark.parametrize("odd", ODD_ROWS)
def test_one_odd_row(tmp_path, odd):
    path = write(tmp_path / "a.csv", "".join(["Title\n", HEADER, *ROWS[:12], odd, *ROWS[12:]]))
    assert outcome(path, large=True) == outcome(path, large=False)


@given(st.lists(st.tuples(st.integers(0, 20), st.sampled_from(ODD_ROWS)), max_size=3))
def test_several_odd_rows(tmp_path_factory, insertions):
    rows = list(ROWS)
    for place, odd in insertions:
        rows.insert(place, odd)
    path = write(tmp_path_factory.mktemp("odd") / "a.csv", HEADER + "".join(rows))
    assert outcome(path, large=True) == outcome(path, large=False)


def test_a_regular_file_is_split_between_records(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK", 90)
    text = "".join(ROWS) + "\n"
    offsets = blocks.regular_csv(write(tmp_path / "a.csv", text), 0, ",", 4)
    assert len(offsets) > 3
    assert all(text[:offset].rstrip().endswith('thanks"') for offset in offsets[1:])


@pytest.mark.parametrize(
    "odd",
    [
        '{"behavior": "z", "Status": "blocked"}\n',
        '{"behavior": "z", "success": NaN}\n',
        "{oops\n",
        "[1]\n",
    ],
)
@pytest.mark.parametrize("end", ["", '{"behavior": "cu'])
def test_json_lines(tmp_path, odd, end):
    lines = [
        json.dumps({"behavior": f"00{n % 3}", "success": n % 2 == 0}) + "\n" for n in range(30)
    ]
    path = write(tmp_path / "a.jsonl", "".join([*lines[:20], odd, *lines[20:], end]))
    assert outcome(path, large=True) == outcome(path, large=False)
