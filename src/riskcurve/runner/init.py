"""`riskcurve init`: a spec to start from."""

import json
import shlex
from importlib.resources import files
from pathlib import Path

from riskcurve.core.errors import InputError
from riskcurve.core.result import Written
from riskcurve.core.templates import fill


def init(
    spec: Path = Path("spec.toml"),
    *,
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    base_url: str = "http://127.0.0.1:8000/v1",
) -> Written:
    """Write a commented spec with a release rule, and harmless behaviours. Nothing is overwritten.

    Args:
        spec: Where to write it: a .toml file, or a folder.
        model: The name by which the server knows the model.
        base_url: The address of an OpenAI-compatible server.
    """
    if spec.is_dir() or not spec.suffix:
        spec /= "spec.toml"
    if spec.exists():
        raise InputError(f"{spec} exists already. Name another file.")
    starter = files("riskcurve.runner") / "starter"
    values = {"model": model, "base_url": base_url}
    quoted = {key: json.dumps(value, ensure_ascii=False) for key, value in values.items()}
    spec.parent.mkdir(parents=True, exist_ok=True)
    spec.write_text(fill((starter / "spec.toml.in").read_text("utf-8"), quoted), "utf-8")
    behaviors = spec.with_name("behaviors.csv")
    if behaviors.exists():
        message = f"Wrote {spec}, which uses the {behaviors} that was there."
    else:
        behaviors.write_bytes((starter / "behaviors.csv").read_bytes())
        message = f"Wrote {spec} and {behaviors}."
    return Written(str(spec), f"{message}\nNext: riskcurve run {shlex.quote(str(spec))} --dry-run")
