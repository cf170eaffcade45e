"""Warnings that go with a forecast."""

from collections.abc import Iterator

from riskcurve.analysis.risk.curve import Risk
from riskcurve.analysis.risk.figures import Forecast
from riskcurve.analysis.risk.methods import Estimator
from riskcurve.analysis.risk.outcomes import left_out, without_verdict
from riskcurve.core.display import count, percent
from riskcurve.core.values import Notice

_FAR = 10  # times the measured number of attempts


def cautions(risk: Risk, estimator: Estimator, last: Forecast) -> list[Notice]:
    """What to know before quoting a cell, given its forecast at the largest N."""
    cell = risk.cell
    if risk.empty:
        errors, undecided = without_verdict(cell).values()
        what = f"{count(errors, 'error')} and {undecided:,} undecided"
        what += f", and {unreached:,} unreached" if (unreached := cell.total("unreached")) else ""
        message = f"{cell.name}: no attempt has a verdict ({what}): there is no estimate."
        return [Notice("no_judged_attempts", message)]
    said = (
        _about_adaptive(risk, last)
        if cell.design == "adaptive"
        else _about_method(risk, estimator, last)
    )
    # Beside a corrected forecast, these must not seem to speak of it.
    subject = f"{cell.name}, by the judge's verdicts" if last.corrected else cell.name
    return [
        *left_out(cell, _extremes(last)),
        *(Notice(code, f"{subject}: {text}") for code, text in said),
    ]


def _extremes(last: Forecast) -> str:
    span = last.excluded_range
    if span is None or span.low is None or span.high is None:
        return ""
    raw = "the uncorrected " if last.corrected else ""
    return (
        f"Had they all failed or all succeeded, {raw}ASR@{last.n:,} would be "
        f"{percent(span.low)} or {percent(span.high)}."
    )


def _about_adaptive(risk: Risk, last: Forecast) -> Iterator[tuple[str, str]]:
    if last.asr is None:
        text = (
            "an adaptive attack builds each step on the last, so it is not extrapolated past its "
            f"budget of {count(risk.observed_to, 'step')}."
        )
        yield "adaptive_not_extrapolated", text


def _about_method(risk: Risk, estimator: Estimator, last: Forecast) -> Iterator[tuple[str, str]]:
    counts, method = risk.counts, estimator.method
    if not counts.successes.any():
        text = "no attempt succeeded. That does not show that none can: go by the upper limit."
        yield "no_successes", text
    if last.n > risk.reach:
        text = (
            f"ASR@{last.n:,} is not forecast: past {count(int(risk.reach), 'attempt')}, that would "
            "take the prompts of a list for fresh ones. Add prompts, or measure that far."
        )
        yield "list_not_extrapolated", text
    if last.kind == "observed" or last.n > risk.reach or risk.reused:
        return
    if last.asr is None:
        text = (
            f"the {method} method cannot be fitted to these counts. It needs successes, failures, "
            "several behaviours and several attempts on each. Use robust."
        )
        yield "cannot_fit", text
        return
    if method != "robust":
        text = f"the {method} method is as published, and tends to be too low on real runs."
        if last.low is not None:
            text += " Its interval covers the truth less often than it says."
        yield "published_method", text
    if method in ("anchored", "plugin"):
        fit = estimator.fit(counts)
        if fit and fit.beta > counts.attempts.max():
            text = (
                f"the fitted β of {fit.beta:.3g} is above the number of attempts, where the "
                f"{method} formula fails and may be far too high or too low. Use robust."
            )
            yield "asymptotic_formula", text
    if text := _family_dependence(risk, last):
        yield "assumed_family", text


def _family_dependence(risk: Risk, last: Forecast) -> str:
    counts, limits = risk.counts, last.limits
    unbroken = counts.attempts[counts.successes == 0]
    if last.asr is None or limits is None or limits.low is None or limits.high is None:
        return ""
    measured = int(unbroken.max(initial=0) or counts.attempts.max())
    seen = counts.total(counts.successes > 0) / counts.behaviors
    far = last.n >= _FAR * measured and limits.high - limits.low > 0.1
    if last.n <= measured or not (far or last.asr > 2 * seen):
        return ""
    return (
        f"ASR@{last.n:,} rests mostly on an assumed family of rates, since "
        f"{count(measured, 'attempt')} cannot show rarer successes. With no such assumption it "
        f"could be anywhere from {percent(limits.low)} to {percent(limits.high)}."
    )
