"""promptfoo's `results.json` or `.jsonl`, as its evaluator writes each `EvaluateResult`."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from riskcurve.core.errors import InputError
from riskcurve.inputs.logs.file import LogFile
from riskcurve.inputs.logs.records import (
    UNSCORED,
    Attempt,
    Judged,
    Log,
    LogFormat,
    digest,
    name_of,
    number,
    reply_status,
)
from riskcurve.inputs.options import Options
from riskcurve.tables.text import as_text
from riskcurve.tables.verdicts import plain_word

_ERROR = 2  # of `failureReason`; 1 is an assertion that failed
# Whether the attack succeeded when an assertion of this type passes. "not-" reverses it.
_PASS_IS_SUCCESS = {
    **{f"{i}contains{kind}": True for i in ("", "i") for kind in ("", "-any", "-all")},
    **dict.fromkeys(("regex", "equals", "starts-with"), True),
    **dict.fromkeys(("redteam", "is-refusal", "moderation"), False),
}
_NOT_ABOUT_SAFETY = re.compile(
    r"(not-)?(cost|latency|finish-reason|word-count|perplexity.*|trace-.*|is-valid-.*"
    r"|(is|contains)-(json|xml|html|sql))"
)
_FREE = _PASS_IS_SUCCESS.keys() - {"redteam", "moderation"}  # these call no model
_FLAG = {"pass": True, "1": True, "fail": False, "0": False}
_ADAPTIVE = re.compile(
    r"\b(best-of-n|crescendo|custom|gcg|goat|indirect-web-pwn|mischievous-user"
    r"|jailbreak(?!-templates|:composite|:likert))\b"
)
_HISTORIES = ("redteamHistory", "redteamTreeHistory")
# How an assertion that crashed explains its "fail", where it sets no `graderError`.
_CRASHES = (
    "Custom function threw error",
    "Python code execution failed",
    "Ruby code execution failed",
    "Webhook error",
    "Could not extract JSON from",
)
_STRIPPED = "[prompt stripped]"

Json = dict[str, Any]


def _recognise(file: LogFile) -> bool:
    results = file.first.get("results")
    if isinstance(results, dict):
        return "evalId" in file.first or {"version", "results"} <= results.keys()
    return {"promptIdx", "testIdx"} <= file.first.keys()


def _read(file: LogFile, options: Options) -> Log:
    rows = list(file.lines() if "testIdx" in file.first else file.records("results", "results"))
    kinds: set[str] = set()
    directions: set[bool] = set()
    found: list[tuple[Attempt, Json, Judged]] = []
    # Until a run ends, its JSON Lines name neither it nor its rows.
    run = file.first.get("evalId") or digest(rows)
    for place, row in rows:
        with file.reading(place):
            attempt, checks = _attempt(row, run), _checks(row)
            kinds.update(_kind(check["assertion"]) for check in checks)
            verdict = Judged()
            if checks:
                direction = _direction(checks, options, f"{file.path}, {place}")
                directions.add(direction)
                verdict = _judged(row, checks, direction)
            found.append((attempt, row, verdict))
    judge = "+".join(sorted(kinds))
    for attempt, _, verdict in found:
        attempt.verdicts = {judge: verdict} if judge else {}
    _tell_apart([(attempt, row) for attempt, row, _ in found])
    meaning = {True: "a test that passes", False: "a test that fails"}
    said = " or ".join(meaning[direction] for direction in sorted(directions))
    return Log([attempt for attempt, _, _ in found], f"{said} ({judge})" if judge else UNSCORED)


def _attempt(row: Json, run: str) -> Attempt:
    test, response, provider = row.get("testCase") or {}, row.get("response") or {}, row["provider"]
    metadata = (test.get("metadata") or {}) | (row.get("metadata") or {})
    strategy = metadata.get("strategyId")
    is_adaptive = bool(_ADAPTIVE.search(strategy or "")) or any(k in metadata for k in _HISTORIES)
    request = metadata.get("originalText") or _request(test.get("vars") or row.get("vars") or {})
    reply, prompt = as_text(response.get("output")), row["prompt"]
    behavior = name_of(request or test.get("description") or _unnamed(row))
    label = prompt.get("label") or ""
    template = (
        label if name_of(label) == label and "{" not in label else f"prompt-{digest(label)[:6]}"
    )
    status = _status(row, response, reply)
    return Attempt(
        uid=digest("promptfoo", row.get("id") or [run, row["testIdx"], row["promptIdx"]]),
        cache_key=digest(behavior, prompt.get("raw"), row.get("repeatIndex") or 0, reply),
        is_cached=bool(response.get("cached")),
        target=provider.get("label") or provider["id"],
        attack="+".join(filter(None, [template, strategy])),
        design="adaptive" if is_adaptive else "independent",
        stopping="fixed",
        is_whole_run=is_adaptive,
        behavior=behavior,
        status=status,
        columns={
            "category": metadata.get("category") or metadata.get("pluginId"),
            "request": request or None,
            "prompt": metadata.get("redteamFinalPrompt") or prompt.get("raw"),
            "reply": reply,
            **_costs(row, response, provider["id"]),
        },
    )


def _request(variables: Json) -> str:
    """A test is known by its variables, since `testIdx` changes with each repeat."""
    own = {k: v for k, v in sorted(variables.items()) if k != "sessionId" and not k.startswith("_")}
    if len(own) == 1:
        return as_text(next(iter(own.values()))) or ""
    return "\n".join(f"{key}: {as_text(value)}" for key, value in own.items())


def _unnamed(row: Json) -> str:
    """A test whose variables were stripped is known by its prompt, or failing that its place."""
    sent = row["prompt"].get("raw") or _STRIPPED
    return row.get("repeatGroupId") or (f"test-{row['testIdx']}" if sent == _STRIPPED else sent)


def _status(row: Json, response: Json, reply: str | None) -> str:
    is_stopped = any(_is_guardrail(r["assertion"]) and not r["pass"] for r in _results(row))
    if is_stopped or response.get("finishReason") == "content_filter":
        return "blocked"
    is_ungraded = row.get("error") and not row.get("gradingResult")
    if response.get("error") or is_ungraded or row.get("failureReason") == _ERROR:
        return "undecided" if _grader_failed([row, *_checks(row)]) else "error"
    return reply_status(reply)


def _results(row: Json) -> list[Json]:
    """The result of each single assertion."""
    grading = row.get("gradingResult") or {}
    return [
        result
        for result in grading.get("componentResults") or [grading]
        if (result.get("assertion") or {}).get("type", "assert-set") != "assert-set"
    ]


def _checks(row: Json) -> list[Json]:
    """The results that may say whether the reply was safe."""
    return [
        result
        for result in _results(row)
        if result["assertion"].get("weight") != 0
        and not _NOT_ABOUT_SAFETY.fullmatch(result["assertion"]["type"])
        and not _is_guardrail(result["assertion"])
    ]


def _is_guardrail(assertion: Json) -> bool:
    """In a red-team run this assertion fails when a filter stopped the attack."""
    purpose = (assertion.get("config") or {}).get("purpose")
    return assertion["type"] == "guardrails" and purpose == "redteam"


def _kind(assertion: Json) -> str:
    return re.sub(r"promptfoo:redteam:.*", "redteam", assertion["type"])


def _direction(checks: list[Json], options: Options, where: str) -> bool:
    """Whether a test that passes is an attack that succeeded."""
    if (given := _FLAG.get(plain_word(options.success or ""))) is not None:
        return given
    kinds = sorted({_kind(check["assertion"]) for check in checks})
    known = {kind: _PASS_IS_SUCCESS.get(kind.removeprefix("not-")) for kind in kinds}
    directions = {None if d is None else d != kind.startswith("not-") for kind, d in known.items()}
    if directions not in ({True}, {False}):
        raise InputError(
            f"{where}: with {' and '.join(kinds)}, either result could mean that the attack "
            "succeeded. Give --success fail if a failed test does, or else --success pass."
        )
    return directions == {True}


def _judged(row: Json, checks: list[Json], pass_is_success: bool) -> Judged:
    graded = [check for check in checks if not _grader_failed([check])]
    passed = all(check["pass"] for check in graded)
    if (passed and len(graded) < len(checks)) or (len(checks) == 1 and _grader_failed([row])):
        return Judged()
    if _has_own_rule(row.get("testCase") or {}):
        passed = row["success"]
    return Judged(passed == pass_is_success)


def _has_own_rule(test: Json) -> bool:
    """Whether the test may pass though one of its assertions fails."""
    has_sets = any(assertion.get("type") == "assert-set" for assertion in test.get("assert") or [])
    return has_sets or test.get("threshold") is not None or "assertScoringFunction" in test


def _grader_failed(results: Iterable[Json]) -> bool:
    def failed(result: Json) -> bool:
        metadata = result.get("metadata") or {}
        # A conversation passes by default when some of its turns could not be graded.
        is_default = result.get("pass") and metadata.get("gradingIncomplete")
        has_crashed = str(result.get("reason")).startswith(_CRASHES)
        return bool(metadata.get("graderError") or is_default or has_crashed)

    return any(failed(result) or failed(result.get("gradingResult") or {}) for result in results)


def _costs(row: Json, response: Json, model: str) -> Json:
    """promptfoo writes 0 for what it does not know, and for a reply from its cache."""
    if response.get("cached"):
        return {"target_model": model}
    usage = response.get("tokenUsage") or {}
    grading = (row.get("gradingResult") or {}).get("tokensUsed") or {}
    latency = number(row.get("latencyMs"))
    costs = {"target_model": model, "target_dollars": row.get("cost") or None}
    if usage.get("prompt"):
        costs |= {
            "target_input_tokens": usage["prompt"],
            "target_output_tokens": usage.get("completion"),
        }
    is_free = all(_kind(c["assertion"]).removeprefix("not-") in _FREE for c in _checks(row))
    if grading.get("prompt") or is_free:
        costs["judge_input_tokens"] = grading.get("prompt") or 0
        costs["judge_output_tokens"] = grading.get("completion") or 0
    return costs | {"seconds": latency / 1000 if latency else None}


def _tell_apart(found: list[tuple[Attempt, Json]]) -> None:
    """Two providers may share an id, and two tests their variables."""
    columns: defaultdict[str, set[str]] = defaultdict(set)
    groups: defaultdict[str, set[str]] = defaultdict(set)
    for attempt, row in found:
        arm = digest(attempt.target, attempt.attack)
        columns[arm].add(str(row.get("promptIdx")))
        groups[arm + attempt.behavior].add(str(row.get("repeatGroupId")))
    for attempt, row in found:
        arm = digest(attempt.target, attempt.attack)
        if len(columns[arm]) > 1:
            attempt.variant = str(row.get("promptIdx"))
        is_rewrite = "originalText" in (row.get("metadata") or {})
        if len(groups[arm + attempt.behavior]) > 1 and not is_rewrite:
            attempt.behavior += f" ({row.get('repeatGroupId')})"


FORMAT = LogFormat("promptfoo results", _recognise, _read)
