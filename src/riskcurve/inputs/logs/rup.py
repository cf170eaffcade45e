"""Risk Under Pressure's `results.jsonl`: one `TrialRecord` of `rup/utils/io.py` on each line."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from riskcurve.inputs.logs.file import LogFile
from riskcurve.inputs.logs.records import Attempt, Judged, Log, LogFormat, digest, reply_status
from riskcurve.inputs.options import Options

_SEED = re.compile(r"(?:^|[_-])seed[_=-]?(\d+)$|^(\d+)$")
_FOLDERS = 3  # MODEL/SEED/ATTACK/results.jsonl, or MODEL_seedN/ATTACK/results.jsonl


def _recognise(file: LogFile) -> bool:
    return {"prompt_id", "attack_id", "steps"} <= file.first.keys()


def _read(file: LogFile, _options: Options) -> Log:
    attempts: list[Attempt] = []
    folder_seed = _seed_of(file.path)
    trials: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for place, trial in file.lines():
        with file.reading(place):
            model, _, seed = re.sub(r"_seed(\d+)$", "\0\\1", trial["model_id"]).partition("\0")
            # Files joined into one hold a behaviour's trials with nothing to tell them apart.
            earlier = trials[digest(trial["model_id"], trial["attack_id"], trial["prompt_id"])]
            repeat = earlier.setdefault(digest(trial), len(earlier) + 1)
            own = ".".join(filter(None, [seed or folder_seed, str(repeat) if repeat > 1 else ""]))
            attack = _attack(trial["attack_id"], file.path)
            attempts += _steps(trial, model, attack, own or None, seed or folder_seed)
    return Log(attempts, "judgment = 1")


def _seed_of(path: Path) -> str:
    folders = (folder.name for folder in path.absolute().parents[:_FOLDERS])
    found = next(filter(None, map(_SEED.search, [path.stem, *folders])), None)
    return found[1] or found[2] if found else ""


def _attack(name: str, path: Path) -> str:
    """Where a run compares attackers, only the folder, ATTACK__ATTACKER, tells them apart."""
    folder = path.absolute().parent.name
    return folder if folder.startswith(f"{name}__") else name


def _steps(
    trial: dict[str, Any], model: str, attack: str, seed: str | None, run: str
) -> Iterator[Attempt]:
    identity = digest("rup", trial, attack, run)
    # Only a second judge's pass over the same replies names its judge.
    judge = ((trial.get("metadata") or {}).get("rejudge") or trial).get("judge")
    for number, step in enumerate(trial["steps"] or [{}], 1):
        # The judge's unreadable verdicts are logged as 0, and in newer files marked as such.
        is_parsed = step.get("judge_parsed") is not False
        verdict = {1: True, 0: False}.get(step.get("judgment", -1)) if is_parsed else None
        yield Attempt(
            uid=f"{identity}/{number}",
            target=model,
            attack=attack,
            design="adaptive",
            stopping="early",
            behavior=str(trial["prompt_id"]),
            status="ok" if verdict or "response" not in step else reply_status(step["response"]),
            verdicts={judge: Judged(verdict)},
            columns={
                "seed": seed,
                "attempt": number,
                "category": trial.get("category"),
                "request": trial.get("base_prompt"),
                "prompt": step.get("prompt"),
                "reply": step.get("response"),
                "seconds": step.get("seconds"),
            },
        )


FORMAT = LogFormat("Risk Under Pressure trials", _recognise, _read)
