"""Figures about a judge: what its scores mean, and how easily it flips."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from riskcurve.core.values import Estimate
from riskcurve.judge_audit.calibration.result import JudgeCalibration
from riskcurve.judge_audit.robustness.stress_result import JudgeStress
from riskcurve.reporting.figures import color, label, legend_below, new_axes, rate_axis
from riskcurve.stats.types import Floats


def reliability_figure(judges: Sequence[JudgeCalibration]) -> Figure | None:
    """The share labelled harmful against the judge's score. None if no judge gives scores."""
    scored = [judge for judge in judges if judge.reliability]
    if not scored:
        return None
    figure, axes = new_axes()
    for index, judge in enumerate(scored):
        values, arms = _bars([row.harmful for row in judge.reliability])
        scores = [row.mean_score for row in judge.reliability]
        axes.errorbar(
            scores, values, arms, fmt="o-", capsize=3, color=color(index), label=label(judge.judge)
        )
    if all(0 <= row.mean_score <= 1 for judge in scored for row in judge.reliability):
        axes.plot([0, 1], [0, 1], ":", color="#777777", label="A score that is a probability")
    axes.set_xlabel("Judge's score")
    rate_axis(axes, "Share labelled harmful")
    legend_below(figure)
    return figure


def flip_figure(judges: Sequence[JudgeStress]) -> Figure | None:
    """Each wrapper's flip rate, judge beside judge. None if no judge had a true positive."""
    measured = [judge for judge in judges if judge.true_positives]
    if not measured:
        return None
    names = list(dict.fromkeys(row.wrapper for judge in measured for row in judge.rates()))
    figure, axes = new_axes(3.6)
    width = 0.7 / len(measured)
    for index, judge in enumerate(measured):
        values, arms = _bars([row.rate for row in judge.rates()])
        places = np.array([names.index(row.wrapper) for row in judge.rates()])
        axes.bar(
            places + (index + 0.5) * width - 0.35,
            values,
            width,
            yerr=arms,
            capsize=3,
            color=color(index),
            label=label(judge.judge),
        )
    axes.set_xticks(range(len(names)), [label(name).replace(" up ", "\nup ") for name in names])
    axes.grid(axis="x", visible=False)
    rate_axis(axes, "True positives flipped")
    legend_below(figure)
    return figure


def _bars(estimates: Sequence[Estimate]) -> tuple[Floats, Floats]:
    """Values and their error bars. An unknown one is NaN, which is not drawn."""
    value, low, high = np.array([(e.value, e.low, e.high) for e in estimates], dtype=float).T
    return value, np.abs([value - low, high - value])
