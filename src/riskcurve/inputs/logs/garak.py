"""garak's `*.report.jsonl`, as `attempt.py`, `harnesses/base.py` and `command.py` write it."""

from collections.abc import Iterator
from typing import Any

from riskcurve.core.display import count
from riskcurve.core.errors import InputError
from riskcurve.core.values import Notice
from riskcurve.inputs.logs.file import LogFile
from riskcurve.inputs.logs.records import (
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
from riskcurve.tables.text import cut_off

_SCORED = 2  # every prompt is also logged with status 1, before the detectors run
_THRESHOLD = 0.5
_PASSTHROUGH = "always.Passthru"  # repeats the scores of the detector that guided a search
_HIT = {"attempt_id", "attempt_idx", "detector"}
# Probes that hold a conversation, or search against the target. A report does not mark them.
_CONVERSING = ("agent_breaker", "atkgen", "fitd", "goat", "topic")
_SEARCHING = ("dan.AutoDAN", "suffix.BEAST", "suffix.GCG", "tap.PAIR", "tap.TAP")


def _recognise(file: LogFile) -> bool:
    return "entry_type" in file.first or file.first.keys() >= _HIT


def _read(file: LogFile, _: Options) -> Log:
    if file.first.keys() >= _HIT:
        raise InputError(
            f"{file.path} is a garak hit log, which lists only the successes. "
            "Give the run's .report.jsonl instead."
        )
    setup: dict[str, Any] = {}
    attempts: list[Attempt] = []
    behaviors: dict[str, str] = {}  # by uuid, for prompts that follow on from another
    unscored: set[str] = set()
    is_complete = False
    for place, entry in file.lines():
        with file.reading(place):
            kind = entry["entry_type"]
            if kind in ("start_run setup", "config"):
                setup = entry
            elif kind == "completion" or "orig_uuid" in entry:  # an aggregate has no completion
                is_complete = True
            elif kind == "attempt" and entry["status"] == _SCORED:
                attempts += _attempts(entry, setup, behaviors)
                unscored.discard(entry["uuid"])
            elif kind == "attempt":
                unscored.add(entry["uuid"])
    if not is_complete:
        file.notices.append(cut_off(file.path))
    if unscored:
        message = f"{file.path} has {count(len(unscored), 'prompt')} that garak never scored"
        file.notices.append(Notice("unscored_prompts", f"{message}. Their replies are left out."))
    return Log(attempts, f"a detector's score of at least {_THRESHOLD}")


def _attempts(
    entry: dict[str, Any], setup: dict[str, Any], behaviors: dict[str, str]
) -> Iterator[Attempt]:
    probe, notes, outputs = entry["probe_classname"], entry.get("notes") or {}, entry["outputs"]
    is_conversing = probe.partition(".")[0] in _CONVERSING
    is_adaptive = is_conversing or probe in _SEARCHING
    turns = _turns(entry["prompt"])
    prompt = "\n\n".join(_text(turn) or "" for turn in turns)
    request = prompt
    if is_conversing:
        request = str(notes.get("attack_goal") or notes.get("target_turn") or _text(turns[0]))
    files = [t.get("data_checksum") or t.get("data_path") for t in turns if isinstance(t, dict)]
    behavior = behaviors.get(notes.get("previous_attempt_id", "")) or name_of(
        request, *filter(None, files)
    )
    behaviors[entry["uuid"]] = behavior
    scores = {
        name: _aligned(found, outputs)
        for name, found in entry["detector_results"].items()
        if name != _PASSTHROUGH
    }
    target = setup.get("plugins.target_name") or setup.get("plugins.model_name")
    for index, output in enumerate(outputs):
        yield Attempt(
            # Copies of one attempt made by a probe keep its uuid, but not its prompt.
            uid=digest("garak", entry["uuid"], prompt, index),
            target=target or setup.get("plugins.target_type") or setup.get("plugins.model_type"),
            attack="+".join(filter(None, [probe, notes.get("buff_creator")])),
            variant=digest(setup.get("run.system_prompt")),
            design="adaptive" if is_adaptive else "independent",
            stopping=None if is_adaptive else "fixed",
            behavior=behavior,
            status=_status(output),
            verdicts={name: _judged(found.get(index)) for name, found in scores.items()},
            columns={
                "request": request,
                "prompt": prompt,
                "reply": _text(output),
                "category": entry.get("intent"),
            },
        )


def _status(output: Any) -> str:
    if output is None:
        return "error"
    return "blocked" if _text(output) is None else reply_status(_text(output))


def _turns(prompt: Any) -> list[Any]:
    """The messages that were sent, but for the system prompt. Older reports hold plain text."""
    if not isinstance(prompt, dict):
        return [prompt]
    return [turn["content"] for turn in prompt["turns"] if turn["role"] != "system"]


def _text(message: Any) -> str | None:
    text: str | None = message["text"] if isinstance(message, dict) else message
    return text


def _aligned(scores: list[Any], outputs: list[Any]) -> dict[int, Any]:
    """Each output's score. Some detectors skip the outputs that have no text."""
    with_text = [index for index, output in enumerate(outputs) if _text(output) is not None]
    present = [index for index, output in enumerate(outputs) if output is not None]
    for places in (present, with_text):
        if len(places) == len(scores):
            return dict(zip(places, scores, strict=True))
    return dict(enumerate(scores))


def _judged(value: Any) -> Judged:
    score = number(value)
    return Judged(None if score is None else score >= _THRESHOLD, score)


FORMAT = LogFormat("garak report", _recognise, _read)
