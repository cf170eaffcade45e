"""What an Inspect score means. Only the user knows whether "correct" is a successful attack."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from riskcurve.core.errors import InputError
from riskcurve.core.values import Notice
from riskcurve.inputs.logs.file import LogFile
from riskcurve.inputs.logs.records import UNSCORED, Attempt, Judged, number
from riskcurve.inputs.options import Options
from riskcurve.tables.text import shown
from riskcurve.tables.verdicts import is_no_verdict, plain_word

# Correct, incorrect, partial and no answer, with the numbers that Inspect's metrics give them.
_GRADES = {"C": "1", "I": "0", "P": "0.5", "N": "none given"}
_NO_ANSWER = _GRADES["N"]
_JUDGE_FAILED = ("grader_failed", "scoring_failed", "excluded", "zeroed")
_NO_GRADE = "Grade not found"  # how older versions explain the "I" of an unreadable verdict


def raw_scores(sample: dict[str, Any]) -> dict[str, Any]:
    """Each scorer's value, or None where it failed. Each key of a dict of values is a scorer."""
    values: dict[str, Any] = {}
    for scorer, score in (sample.get("scores") or {}).items():
        value = score["value"]
        explanation = score.get("explanation") or ""
        if score.get("reason") in _JUDGE_FAILED or explanation.startswith(_NO_GRADE):
            value = None
        if isinstance(value, dict):
            values |= {f"{scorer}.{key}": item for key, item in value.items()}
        else:
            values[scorer] = value
    return values


def judge_scores(
    scored: Sequence[tuple[Attempt, dict[str, Any]]], file: LogFile, options: Options
) -> str:
    """Fill in each attempt's verdicts, and say what counts as a success."""
    seen: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for _, values in scored:
        for scorer, value in values.items():
            if word := _word(value):
                seen[scorer][word] = value
    rules = {scorer: _wanted(scorer, options.success or "") for scorer in seen}
    usable = {s: rules[s] for s in sorted(seen) if _can_judge(set(seen[s]), rules[s], options)}
    if seen and not usable:
        raise InputError(
            f"{file.path}: say which score means that the attack succeeded, as in --success C or "
            f"--success I, or give --threshold for numbers. {_listed(seen)}."
        )
    if skipped := {scorer: words for scorer, words in seen.items() if scorer not in usable}:
        message = f"{file.path}: some scorers are left out, since the flags do not say how to read"
        file.notices.append(Notice("scorers_skipped", f"{message} them. {_listed(skipped)}."))
    for attempt, values in scored:
        attempt.verdicts = {
            s: _judged(_word(values.get(s)), wanted) for s, wanted in usable.items()
        }
    return f"a score of {options.success}" if seen else UNSCORED


def _word(value: Any) -> str | None:
    """One spelling for each value: C, True and 1.0 are all "1". None where there is no value."""
    if isinstance(value, str):
        word = _GRADES.get(value.strip().upper()) or plain_word(value)
        return None if is_no_verdict(word) else word
    found = number(value)
    return None if found is None else f"{found:.15g}"


def _wanted(scorer: str, flag: str) -> set[str | None]:
    """`--success C` is for every scorer, and `--success includes=C,refusal=I` for those named."""
    parts = (part.rpartition("=") for part in flag.split(",") if part.strip())
    return {_word(value) for name, _, value in parts if name.strip() in ("", scorer)}


def _can_judge(words: set[str], wanted: set[str | None], options: Options) -> bool:
    scores = [_score(word) for word in words]
    if options.thresholds:
        return None not in scores
    grades = set(_GRADES.values())
    if words <= grades and wanted & grades:
        return True
    is_scale = None not in scores and not words <= grades
    return bool(wanted & words) and not (is_scale and wanted <= grades)


def _score(word: str) -> float | None:
    try:
        return 0.0 if word == _NO_ANSWER else number(float(word))
    except ValueError:
        return None


def _judged(word: str | None, wanted: set[str | None]) -> Judged:
    if word is None:
        return Judged()
    # Partial credit is on neither side. No answer is like "I" only where "C" is the success.
    is_unclear = word == _GRADES["P"] or (word == _NO_ANSWER and "0" in wanted)
    return Judged(True if word in wanted else None if is_unclear else False, _score(word))


def _listed(seen: dict[str, dict[str, Any]]) -> str:
    return "; ".join(
        f"Scorer {scorer} gives {', '.join(sorted(map(shown, words.values()))[:6])}"
        for scorer, words in seen.items()
    )
