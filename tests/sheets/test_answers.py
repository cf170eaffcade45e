"""One label at a time, as the viewer saves them."""

import multiprocessing
import os
import signal
import time

import polars as pl
import pytest

import riskcurve
from riskcurve import InputError
from riskcurve.judge_audit.labels.picking import queue
from riskcurve.sheets.answers import Answer, browsed_row, restore, save_label

NAMES = ["007", "=1+1", "plain"]
FRAME = pl.DataFrame(
    [(name, n, n < 2, f'-{name}, "{n}"\nmore') for name in NAMES for n in range(20)],
    ["behavior", "attempt", "success", "reply"],
    orient="row",
)
DATA = riskcurve.read(FRAME)


def row(behavior, attempt):
    return browsed_row(DATA.cells[0], {"behavior": behavior, "attempt": attempt})


def saved(path, *columns):
    labels = riskcurve.read(DATA, labels=path).cells[0].labels
    return [] if labels is None else labels.select("behavior", "attempt", "label", *columns).rows()


def test_a_label_makes_the_sheet_and_can_be_changed_and_undone(tmp_path):
    path = tmp_path / "labels.csv"
    nothing = save_label(path, row("007", 1), "harmless", "ann")
    save_label(path, row("=1+1", 5), "harmful")
    first = save_label(path, row("007", 1), "harmful", "bo")
    assert nothing == Answer()
    assert saved(path, "labeller") == [("007", 1, True, "bo"), ("=1+1", 5, True, None)]
    restore(path, row("007", 1), first)
    assert saved(path, "labeller", "sample")[0] == ("007", 1, False, "ann", "browsed")
    restore(path, row("007", 1), nothing)
    assert saved(path) == [("=1+1", 5, True)]
    assert "'=1+1" in path.read_text(encoding="utf-8")


def test_a_blind_label_keeps_its_chance_until_it_is_changed_in_sight_of_the_verdict(tmp_path):
    path, picked = tmp_path / "labels.csv", queue(DATA, 1000, 5).row(0, named=True)
    save_label(path, picked, "harmful")
    save_label(path, row(picked["behavior"], picked["attempt"]), "harmful")
    assert saved(path, "sample", "chance", "draw")[0][3:] == (
        "audit",
        picked["chance"],
        "5 after 0",
    )
    save_label(path, row(picked["behavior"], picked["attempt"]), "harmless")
    assert saved(path, "sample", "chance")[0][2:] == (False, "browsed", None)


def test_someone_elses_sheet_keeps_its_form_and_its_labels(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text("Behaviour;Attempt;Label;Notes\nplain;3;no;fine\nplain;4;;\n")
    save_label(path, row("plain", 4), "harmful")
    save_label(path, row("007", 0), "unsure")
    assert saved(path) == [("plain", 3, False), ("plain", 4, True)]
    assert path.read_text().startswith("Behaviour;Attempt;Label;Notes;")
    assert "plain;3;no;fine" in path.read_text()


def test_bad_answers_and_other_files_are_refused(tmp_path):
    (other := tmp_path / "run.csv").write_text("behavior,success\na,1\n")
    with pytest.raises(InputError, match="no label column"):
        save_label(other, row("plain", 1), "harmful")
    with pytest.raises(InputError, match="is not a label"):
        save_label(tmp_path / "labels.csv", row("plain", 1), "maybe")
    with pytest.raises(InputError, match="no such attempt"):
        row("plain", 99)


def label_all(path, name, rounds):
    for _ in range(rounds):
        for attempt in range(20):
            save_label(path, row(name, attempt), "harmless")


def test_two_writers_and_a_kill_lose_nothing(tmp_path):
    path, context = tmp_path / "labels.csv", multiprocessing.get_context("spawn")
    endless = context.Process(target=label_all, args=(path, "007", 10**6))
    endless.start()
    try:
        while not path.exists() and endless.is_alive():
            time.sleep(0.01)
        label_all(path, "plain", 1)
        before = saved(path)
    finally:
        os.kill(endless.pid, signal.SIGKILL)
        endless.join()
    save_label(path, row("=1+1", 0), "harmful")
    assert {*before, *(("plain", n, False) for n in range(20))} < set(saved(path))
