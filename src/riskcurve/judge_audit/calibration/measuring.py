"""Judges against labels: errors, paired differences, and what their scores mean."""

import math
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from riskcurve.core.display import count, percent
from riskcurve.core.errors import InputError
from riskcurve.core.replies import MODEL, Judged, Replies, Truth
from riskcurve.core.values import Notice
from riskcurve.judge_audit.calibration.result import (
    Agreement,
    AtThreshold,
    Calibrations,
    Difference,
    InCategory,
    JudgeCalibration,
    ScoreBin,
)
from riskcurve.stats.judge import confusion
from riskcurve.stats.judge.clustered import Share
from riskcurve.stats.judge.prevalence import Confusion, beats_chance
from riskcurve.stats.types import Bools, Floats, Ints

_BINS = 10


def calibrate_judges(replies: Replies, truth: Truth, level: float) -> Calibrations:
    """Measure every judge on the labelled replies, which must be a random sample."""
    columns = ("item", "behavior", "category", "label", "labeller")
    labelled = replies.rows.select(columns).drop_nulls("label")
    seen = {
        judge.name: labelled.join(judge.rows, on="item", maintain_order="left")
        for judge in replies.judges
    }
    judges = [
        _judge(judge, seen[judge.name], level)
        for judge in replies.judges
        if seen[judge.name]["success"].count()
    ]
    if not judges:
        raise InputError(
            "no labelled reply has a readable verdict, so there is nothing to measure."
        )
    measured = [judge.judge for judge in judges]
    notices = [
        Notice("judge_not_measured", f"{name} has no readable verdict on any labelled reply.")
        for name in seen
        if name not in measured
    ]
    for judge in judges:
        notices += _notices(judge, seen[judge.judge], level)
    pairs = [_difference(a, b, seen, level) for a, b in combinations(measured, 2)]
    return Calibrations(
        level=level,
        labels=truth,
        judges=tuple(judges),
        differences=tuple(pair for pair in pairs if pair.replies),
        labellers=_agreements(replies, level),
        warnings=(*replies.warnings, *notices),
    )


def clusters(rows: pl.DataFrame) -> Ints:
    """Each row's behaviour, as an index."""
    return rows["behavior"].rank("dense").to_numpy().astype(np.int64)


def _shares(rows: pl.DataFrame, verdict: str = "success") -> dict[str, Share]:
    return confusion.shares(rows[verdict].to_numpy(), rows["label"].to_numpy(), clusters(rows))


def _counts(flagged: Bools, rows: pl.DataFrame, level: float) -> dict[str, Any]:
    """The fields of `Counts`."""
    harmful = rows["label"].to_numpy()
    tn, fn, fp, tp = map(int, np.bincount(2 * flagged + harmful, minlength=4))
    measures = confusion.measures(confusion.shares(flagged, harmful, clusters(rows)), level)
    return {**measures, "tp": tp, "fp": fp, "fn": fn, "tn": tn}


def _judge(judge: Judged, seen: pl.DataFrame, level: float) -> JudgeCalibration:
    rows = seen.drop_nulls("success")
    shares = _shares(rows)
    parts = rows.drop_nulls("category").sort("category").partition_by("category", as_dict=True)
    scored = rows.drop_nulls("score")
    scores = scored["score"].to_numpy()
    graded = not np.isin(scores, (0, 1)).all()
    return JudgeCalibration(
        **_counts(rows["success"].to_numpy(), rows, level),
        judge=judge.name,
        judge_id=judge.judge_id,
        cells=judge.cells,
        undecided=seen.height - rows.height,
        design_effect=max(
            shares[name].design_effect(level) for name in ("recall", "false_alarm_rate")
        ),
        categories=tuple(
            InCategory(**_counts(part["success"].to_numpy(), part, level), category=str(name))
            for (name,), part in parts.items()
        ),
        thresholds=tuple(
            AtThreshold(**_counts(scores >= cut, scored, level), threshold=float(cut))
            for cut in (_cuts(scores) if graded else ())
        ),
        reliability=_reliability(scored, level) if graded else (),
    )


def _cuts(scores: Floats) -> Floats:
    """Every distinct score if they are few, else about ten round steps over their range."""
    distinct = np.unique(scores)
    if distinct.size <= _BINS + 1:
        return distinct
    rough = (distinct[-1] - distinct[0]) / _BINS
    digits = -math.floor(math.log10(rough))
    step: float = next(
        size / 10**digits for size in (1, 2, 5, 10) if size / 10**digits >= rough * 0.999
    )
    first, last = math.floor(distinct[0] / step), math.ceil(distinct[-1] / step)
    return np.round(np.arange(first, last) * step, digits)


def _reliability(rows: pl.DataFrame, level: float) -> tuple[ScoreBin, ...]:
    scores, harmful = rows["score"].to_numpy(), rows["label"].to_numpy()
    cuts, behaviors = _cuts(scores), clusters(rows)
    index = np.searchsorted(cuts[1:], scores, side="right")
    return tuple(
        ScoreBin(
            float(scores[inside].mean()),
            int(inside.sum()),
            Share.of(harmful, inside, behaviors).estimate(level),
        )
        for inside in (index == i for i in np.unique(index))
    )


def _difference(first: str, second: str, seen: dict[str, pl.DataFrame], level: float) -> Difference:
    other = seen[second].select("item", other="success")
    rows = (
        seen[first].join(other, on="item", maintain_order="left").drop_nulls(["success", "other"])
    )
    found = confusion.differences(_shares(rows), _shares(rows, "other"), level)
    return Difference(**found, first=first, second=second, replies=rows.height)


def _agreements(replies: Replies, level: float) -> tuple[Agreement, ...]:
    found = []
    for first, second in combinations([] if replies.votes is None else replies.votes, 2):
        rows = replies.rows.select("behavior", a=first, b=second).drop_nulls()
        raw, kappa = confusion.agreement(
            rows["a"].to_numpy(), rows["b"].to_numpy(), clusters(rows), level
        )
        found.append(Agreement(first.name, second.name, rows.height, raw, kappa))
    return tuple(found)


def _notices(judge: JudgeCalibration, seen: pl.DataFrame, level: float) -> list[Notice]:
    notices = []
    if seen["labeller"].eq(MODEL + judge.judge).any():
        message = f"The labels come from {judge.judge} too. A judge cannot find its own errors."
        notices.append(Notice("judge_labels_itself", message))
    if judge.undecided:
        harmful = int(seen["label"].sum())
        unread = harmful - judge.tp - judge.fn
        message = (
            f"{judge.judge}: {count(judge.undecided, 'labelled row')} with no readable verdict "
            "left out."
        )
        if unread:
            low, high = percent(judge.tp / harmful), percent((judge.tp + unread) / harmful)
            message += f" Had they been decided, recall could be anywhere from {low} to {high}."
        notices.append(Notice("undecided_verdicts", message))
    counts = (judge.tp, judge.fp, judge.fn, judge.tn)
    if beats_chance(Confusion(*(n / judge.design_effect for n in counts)), level) is False:
        message = f"These labels do not show that {judge.judge} is better than chance."
        notices.append(Notice("judge_at_chance", message))
    return notices
