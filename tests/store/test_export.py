import csv

import pytest

import riskcurve
from tests.support.runs import CONTAINS, write_spec
from tests.support.server import MockServer, failure, prompt_of

REPLIES = {"sum": "=1+1", "at": "@plimvort", "lines": '-a,"b"\nc', "down": None}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    with MockServer(lambda body: REPLIES[prompt_of(body)] or failure(500, "=down")) as server:
        keys = {"judges": [CONTAINS, {"kind": "refusal"}], "allocation": "first_success"}
        target = server.model(retries=0, parameters=1e9)
        return riskcurve.run(write_spec(folder, target, {k: k for k in REPLIES}, **keys)).store


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_an_export_reads_back_as_its_store(tmp_path, cli, store, name):
    assert cli("export", store, "-o", tmp_path / name).status == 0
    direct, exported = riskcurve.read(store), riskcurve.read(tmp_path / name)
    assert exported.to_frame().equals(direct.to_frame())
    columns = ["behavior", "attempt", "reply", "target_flops", "judge_dollars"]
    for one, other in zip(direct.cells, exported.cells, strict=True):
        assert (other.stopping, other.judge_id) == ("early", one.judge_id)
        rows = [set(cell.rows.select(columns).collect().rows()) for cell in (one, other)]
        assert rows[0] == rows[1]


def test_exported_text_is_no_formula(tmp_path, cli, store):
    cli("export", store, "-o", tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert "'=1+1" in cells
    assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells)


def test_text_can_be_left_out(tmp_path, cli, store):
    cli("export", store, "-o", tmp_path / "a.csv", "--no-text")
    assert "plimvort" not in (tmp_path / "a.csv").read_text()


def test_a_store_is_not_overwritten_and_a_missing_one_is_not_made(tmp_path, cli, store):
    assert cli("export", store, "-o", store).status == 2
    assert cli("export", tmp_path / "absent.db", "-o", tmp_path / "a.csv").status == 2
    assert list(tmp_path.iterdir()) == []


def test_the_stores_warnings_are_shown_since_no_table_holds_them(tmp_path, cli, store):
    assert "unfinished_run" in cli("export", store, "-o", tmp_path / "a.csv").err
