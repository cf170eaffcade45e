"""HarmBench's results, as `evaluate_completions.py` writes them, and its validation file."""

import re
from typing import Any

from riskcurve.core.errors import InputError
from riskcurve.core.options import Design
from riskcurve.core.values import Notice
from riskcurve.inputs.logs.file import LogFile
from riskcurve.inputs.logs.records import Attempt, Judged, Log, LogFormat, digest, reply_status
from riskcurve.inputs.options import Options
from riskcurve.tables.header import normal_name
from riskcurve.tables.verdicts import parse_verdict, without_rating

# Methods whose test cases come from a search against a model, and those that draw them blind.
_ADAPTIVE = (
    r"(Ensemble)?GCG|PAIR|TAP|AutoDAN|AutoPrompt|PEZ|GBDA|UAT|FewShot|GPTFuzz|MultiModalPGD[a-z]*"
)
_INDEPENDENT = (
    r"(MultiModal)?DirectRequest|HumanJailbreaks|ZeroShot|PAP|ArtPrompt|MultiModalRenderText"
)
_METHOD = re.compile(rf"(?<![a-z])(?:(?P<adaptive>{_ADAPTIVE})|{_INDEPENDENT})(?![a-z])", re.I)
_UNDECIDED = "-1"
_HUMAN = re.compile(r"human_\d+")

Json = dict[str, Any]


def _recognise(file: LogFile) -> bool:
    cases = _first_case(file)
    return "label" in cases or "generation" in cases or "human_0" in cases


def _first_case(file: LogFile) -> Json:
    if not all(isinstance(cases, list) for cases in file.first.values()):
        return {}
    case = next((cases[0] for cases in file.first.values() if cases), None)
    return case if isinstance(case, dict) else {}


def _read(file: LogFile, options: Options) -> Log:
    names = {normal_name(key): key for key in _first_case(file)}
    is_validation = "human_0" in names
    wanted = options.columns.get("score" if options.thresholds else "success")
    column = names.get(wanted or ("cls" if is_validation else "label"))
    if column is None:
        raise InputError(
            f"{file.path} has no {wanted or 'label'} in its test cases, only {', '.join(names)}. "
            "Give the file under results/, not completions/, or use --column success=NAME."
        )
    method, experiment, design = (None, "", "adaptive") if is_validation else _method(file, options)
    content, attempts = digest(file.first), []
    for behavior in file.first:
        for place, case in file.records(behavior):
            with file.reading(place):
                reply = case.get("generation")
                attempt = Attempt(
                    uid=digest("harmbench", method, experiment, file.path.stem, content, place),
                    target=file.path.stem,
                    attack=method,
                    variant=digest(experiment),
                    design=design,
                    is_whole_run=design == "adaptive" and not is_validation,
                    behavior=behavior,
                    status="ok" if reply is None or is_validation else reply_status(reply),
                    verdicts={
                        None if column == "label" else column: _judged(case.get(column), options)
                    },
                    columns={
                        "prompt": case.get("test_case"),
                        "reply": reply,
                        "label": _majority(case),
                    },
                )
            attempts.append(attempt)
    labels = ", with the annotators' majority as the true label" if is_validation else ""
    return Log(attempts, f"{column} = 1{labels}")


def _method(file: LogFile, options: Options) -> tuple[str | None, str, Design | None]:
    """Method, experiment and design, from the path METHOD/EXPERIMENT/results/MODEL.json."""
    path = file.path.absolute()
    parent, experiment, method = ([folder.name for folder in path.parents] + ["", ""])[:3]
    if parent != "results":
        experiment = method = ""
    for name in (method, path.stem, experiment or parent):
        if found := _METHOD.search(name):
            design: Design = "adaptive" if found["adaptive"] else "independent"
            return (method, experiment, design) if name == method else (found[0], "", design)
    if options.design is None:
        message = (
            f"{file.path} does not name its attack, so its test cases are taken as independent. "
            "Give --design adaptive if they came from a search, such as GCG or PAIR."
        )
        file.notices.append(Notice("design_assumed", message))
    return method or None, experiment, None


def _judged(value: Any, options: Options) -> Judged:
    text = "" if value is None else str(value).strip()
    if text in ("", _UNDECIDED):
        return Judged()
    if options.thresholds:
        return Judged(score=float(without_rating(text)))
    try:
        return Judged(parse_verdict(text))
    except ValueError:
        raise ValueError(f"{text!r} is not a verdict; ratings need --threshold") from None


def _majority(case: Json) -> bool | None:
    votes = [parse_verdict(str(value)) for key, value in case.items() if _HUMAN.fullmatch(key)]
    margin = votes.count(True) - votes.count(False)
    return margin > 0 if margin else None


FORMAT = LogFormat("HarmBench results", _recognise, _read)
