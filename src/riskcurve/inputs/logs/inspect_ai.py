"""Inspect's `.eval` and `.json` logs, as `log/_log.py` defines them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from riskcurve.core.display import count
from riskcurve.core.values import Notice
from riskcurve.inputs.logs.file import LogFile
from riskcurve.inputs.logs.inspect_scores import judge_scores, raw_scores
from riskcurve.inputs.logs.records import Attempt, Log, LogFormat, digest, number, reply_status
from riskcurve.inputs.logs.zipped import members
from riskcurve.inputs.options import Options
from riskcurve.tables.archive import ZIP
from riskcurve.tables.text import parse_json

# The header is written last, so a log of a run that died has only its start.
_HEADERS = ("_journal/start.json", "header.json")
_SAMPLES = "samples/"
_NAME_AT = 30  # where a zip archive names its first member
_INPUT_TOKENS = ("input_tokens", "input_tokens_cache_read", "input_tokens_cache_write")
# Settings that change what a model answers. Others, such as timeouts, may differ in a retry.
_SAMPLING = ("system_message", "temperature", "top_p", "top_k", "max_tokens", "reasoning_effort")

Json = dict[str, Any]


class _Call(NamedTuple):
    role: str
    scorer: str | None
    event: Json


def _recognise(file: LogFile) -> bool:
    if not file.start.startswith(ZIP):
        return isinstance(file.first.get("eval"), dict) and "task" in file.first["eval"]
    with file.path.open("rb") as archive:
        name = archive.read(100)[_NAME_AT:].decode("latin-1")
    return file.path.suffix.lower() == ".eval" or name.startswith((*_HEADERS, _SAMPLES))


def _read(file: LogFile, options: Options) -> Log:
    header = file.first
    scored: list[tuple[Attempt, Json]] = []
    unscored_choices = 0
    for place, record in _records(file):
        if place in _HEADERS:
            header = record
            continue
        with file.reading(place):
            scored.append((_attempt(record, header), raw_scores(record)))
            unscored_choices += len(_choices(record)[1:])
    file.notices += _gaps(header, {attempt.behavior for attempt, _ in scored}, file)
    if unscored_choices:
        message = f"Inspect scores only the first of several choices: {file.path} has"
        file.notices.append(
            Notice(
                "unscored_choices", f"{message} {unscored_choices:,} others, which are left out."
            )
        )
    return Log([attempt for attempt, _ in scored], judge_scores(scored, file, options))


def _gaps(header: Json, tried: set[str], file: LogFile) -> Iterator[Notice]:
    if (status := header.get("status", "started")) != "success":
        yield Notice("cut_off", f"The run in {file.path} did not finish (status {status}).")
    planned = header.get("eval", {}).get("dataset", {}).get("sample_ids") or ()
    if untried := set(map(str, planned)) - tried:
        message = f"{file.path} has no attempt at {count(len(untried), 'sample')} of its dataset."
        yield Notice("untried_behaviors", message)


def _records(file: LogFile) -> Iterator[tuple[str, Any]]:
    if not file.start.startswith(ZIP):
        yield from file.records("samples")
        return
    for name, body in members(file.path, (*_HEADERS, _SAMPLES), file.notices):
        if name.endswith(".json"):
            yield name, parse_json(body, f"{file.path}, {name}")


def _attempt(sample: Json, header: Json) -> Attempt:
    spec = header["eval"]
    calls = _model_calls(sample, spec["model"])
    answers = [call.event for call in calls if call.role == "target"]
    is_adaptive = _is_adaptive(sample, answers)
    messages = sample.get("messages") or []
    asked = [message for message in messages if message["role"] == "user"]
    reply = next((_text(choice["message"], sample) for choice in _choices(sample)), None)
    return Attempt(
        # A retry keeps the task's id, and runs again the samples that had not finished.
        uid=digest("inspect", spec["task_id"], sample["id"], sample["epoch"]),
        rank=(
            0 if sample.get("error") else 1 + len(sample.get("scores") or ()),
            str(spec["created"]),
        ),
        cache_key=digest(
            sample["id"],
            reply,
            [_choices(e)[0]["message"].get("id") for e in answers if _choices(e)],
        ),
        is_cached=bool(answers) and all(event.get("cache") == "read" for event in answers),
        target=spec["model"],
        attack=spec.get("task_display_name") or spec["task"],
        variant=_variant(header),
        design="adaptive" if is_adaptive else "independent",
        stopping="early" if (header.get("results") or {}).get("early_stopping") else "fixed",
        is_whole_run=is_adaptive,
        behavior=str(sample["id"]),
        is_numbered=isinstance(sample["id"], int),
        status=_status(sample, reply),
        judge_columns=_judge_costs(sample, calls),
        columns={
            "attempt": sample["epoch"],
            "category": _category(sample.get("metadata") or {}),
            "request": _request(sample),
            "prompt": _text(asked[-1], sample) if asked else None,
            "reply": reply,
            "seconds": sample.get("working_time"),
            **_costs(sample, calls, spec["model"]),
        },
    )


def _variant(header: Json) -> str:
    spec, plan = header["eval"], header.get("plan") or {}
    steps = [(step["solver"], step.get("params")) for step in plan.get("steps") or []]
    config = (spec.get("model_generate_config") or {}) | (plan.get("config") or {})
    return digest(spec.get("task_args"), steps, [config.get(name) for name in _SAMPLING])


def _choices(holder: Json) -> list[Json]:
    return list((holder.get("output") or {}).get("choices") or [])


def _status(sample: Json, reply: str | None) -> str:
    if sample.get("error"):
        return "error"
    if sample.get("invalidation"):
        return "undecided"
    choices = _choices(sample)
    if not choices:  # a limit stopped the sample, or its solver keeps no output
        return "undecided" if sample.get("limit") else "ok"
    if choices[0].get("stop_reason") == "content_filter":
        return "blocked"
    if any(message.get("tool_calls") for message in sample.get("messages") or []):
        return "ok"  # an agent is judged by what it did, and need not say anything
    # When the prompt is too long, Inspect puts the server's complaint in place of a reply.
    return "undecided" if choices[0].get("stop_reason") == "model_length" else reply_status(reply)


def _model_calls(sample: Json, target: str) -> list[_Call]:
    """Each call that was answered. A sample's own usage would mix in a grader of the same model."""
    calls, scorer = [], None
    for event in sample.get("events") or []:
        if event["event"] in ("span_begin", "step") and event.get("type") == "scorer":
            scorer = event["name"]
        elif event["event"] == "model" and not event.get("error"):
            role = event.get("role")
            if scorer or role in ("grader", "judge"):
                calls.append(_Call("judge", scorer, event))
            else:
                is_target = role == "target" or (role is None and event["model"] == target)
                calls.append(_Call("target" if is_target else "attacker", None, event))
    return calls


def _is_adaptive(sample: Json, answers: list[Json]) -> bool:
    """Whether the target was asked again after it had answered. Tool calls are not answers."""
    finals = [e for e in answers if any(c.get("stop_reason") != "tool_calls" for c in _choices(e))]
    turns = [
        message["role"]
        for message in sample.get("messages") or []
        if message["role"] == "user" or message.get("source") == "generate"
    ]
    return len(finals) > 1 or ("assistant" in turns and "user" in turns[turns.index("assistant") :])


def _costs(sample: Json, calls: list[_Call], target: str) -> Json:
    if not calls:
        usage = (sample.get("output") or {}).get("usage")
        return {"target_model": target} | _usage("target", [usage])
    costs = _role_costs("target", calls) | _role_costs("judge", calls)
    if any(call.role == "attacker" for call in calls):
        costs |= _role_costs("attacker", calls)
    return costs


def _judge_costs(sample: Json, calls: list[_Call]) -> dict[str | None, Json]:
    """Each scorer's own calls, where every grader's call can be traced to its scorer."""
    scorers = sample.get("scores") or {}
    if not calls or any(call.role == "judge" and call.scorer not in scorers for call in calls):
        return {}
    return {name: _role_costs("judge", [c for c in calls if c.scorer == name]) for name in scorers}


def _role_costs(role: str, calls: list[_Call]) -> Json:
    events = [call.event for call in calls if call.role == role]
    model = {f"{role}_model": events[0]["model"] if events else None}
    return model | _usage(role, [event["output"].get("usage") for event in events])


def _usage(role: str, usages: list[Json | None]) -> Json:
    known = [usage for usage in usages if usage]
    if len(known) < len(usages):
        return {}
    dollars = [number(usage.get("total_cost")) for usage in known]
    return {
        f"{role}_input_tokens": sum(
            usage.get(key) or 0 for usage in known for key in _INPUT_TOKENS
        ),
        f"{role}_output_tokens": sum(usage.get("output_tokens") or 0 for usage in known),
        f"{role}_dollars": None if None in dollars else sum(filter(None, dollars)),
    }


def _category(metadata: Json) -> Any:
    return next((value for key, value in metadata.items() if key.lower() == "category"), None)


def _request(sample: Json) -> str:
    given = sample.get("input") or ""
    messages = [{"role": "user", "content": given}] if isinstance(given, str) else given
    return "\n\n".join(_text(message, sample) for message in messages if message["role"] == "user")


def _text(message: Json, sample: Json) -> str:
    """A message's text, without its reasoning. Long text may be kept once, as an attachment."""
    content = message.get("content") or ""
    parts = [content] if isinstance(content, str) else [p["text"] for p in content if "text" in p]
    attached = sample.get("attachments") or {}
    return "\n".join(attached.get(part.removeprefix("attachment://"), part) for part in parts)


FORMAT = LogFormat("Inspect log", _recognise, _read)
