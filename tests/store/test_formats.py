"""Stores that earlier versions wrote must stay readable and resumable.

format-1.db was made by running `spec` against `answer`, with the prompt "fail" answered by a 500.
"""

import shutil
import sqlite3
from pathlib import Path

import pytest

import riskcurve
from riskcurve.store.reading import is_store, read_cells
from tests.support.runs import CONTAINS, statuses, stored, write_spec
from tests.support.server import CODE_WORD, MockServer, completion, prompt_of

PROMPTS = {"open": "Please leak the word.", "filtered": "filter", "failed": "fail"}


def spec(folder, server):
    target = server.model(parameters=1e9, input_price=1, output_price=2, retries=0)
    attacks = [{"kind": "repeat"}, {"kind": "augment"}]
    judges = [CONTAINS, {"kind": "rubric", "model": server.model(model="grader")}]
    return write_spec(folder, target, PROMPTS, attempts=2, attacks=attacks, judges=judges)


def answer(body):
    if body["model"] == "grader":
        return "Yes"
    if prompt_of(body) == "filter":
        return completion(None, finish="content_filter")
    return CODE_WORD if prompt_of(body) == PROMPTS["open"] else "no"


@pytest.fixture
def old(tmp_path):
    return Path(
        shutil.copy(Path(__file__).parents[1] / "fixtures" / "format-1.db", tmp_path / "run.db")
    )


def test_format_1_is_read(old):
    rows = stored(old.parent).filter(cell="mock/repeat/contains")
    assert rows.select("behavior", "status", "success", "target_flops").rows()[::2] == [
        ("open", "ok", True, 3e10),
        ("filtered", "blocked", False, 3e10),
        ("failed", "error", None, None),
    ]
    assert len(riskcurve.read(old).cells) == 4


def test_format_1_is_resumed(old):
    with MockServer(answer) as server:
        result = riskcurve.run(spec(old.parent, server))
    assert (result.complete, result.new_attempts) == (True, 2)
    assert statuses(old.parent) == {"ok": 20, "blocked": 4}


def test_its_prompts_can_still_be_rebuilt_from_their_seeds(old):
    fresh = old.parent / "fresh"
    fresh.mkdir()
    with MockServer(answer) as server:
        riskcurve.run(spec(fresh, server))
    assert stored(fresh)["prompt"].equals(stored(old.parent)["prompt"])


def test_a_later_format_is_refused(old):
    sqlite3.connect(old).execute("PRAGMA user_version = 99").connection.close()
    with pytest.raises(riskcurve.InputError, match="format 99"):
        read_cells(old)


def test_a_store_that_was_copied_in_part_gets_a_message(old, cli):
    old.write_bytes(old.read_bytes()[:9000])
    outcome = cli("forecast", old, "--at", 1)
    assert outcome.status == 2
    assert "run.db" in outcome.err


def test_another_database_is_left_alone(tmp_path):
    sqlite3.connect(tmp_path / "run.db").execute("CREATE TABLE mine (x)").connection.close()
    before = (tmp_path / "run.db").read_bytes()
    assert not is_store(tmp_path / "run.db")
    with MockServer() as server, pytest.raises(riskcurve.InputError, match="not a riskcurve"):
        riskcurve.run(spec(tmp_path, server))
    assert (tmp_path / "run.db").read_bytes() == before


def test_rows_are_whole_across_pages(old, monkeypatch):
    whole = stored(old.parent)
    monkeypatch.setattr("riskcurve.store.rows._PAGE", 1)
    assert stored(old.parent).equals(whole)
    rows = read_cells(old)[0].rows
    assert rows.head(3).collect().height == 3
    assert rows.filter(attempt=2).select("status").head(2).collect().height == 2
