"""`riskcurve init`."""

import json
import shlex
from importlib.resources import files
from pathlib import Path

from riskcurve.core.errors import InputError
from riskcurve.core.templates import fill
from riskcurve.ui.terminal.output import say


def init(
    spec: Path = Path("spec.toml"),
    /,
    *,
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    base_url: str = "http://127.0.0.1:8000/v1",
) -> None:
    """Write a commented spec, and a few harmless behaviours for it. Nothing is overwritten.

    Parameters
    ----------
    spec
        Where to write it: a .toml file, or a folder.
    model
        The name by which the server knows the model.
    base_url
        The address of an OpenAI-compatible server.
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
        say(f"Wrote {spec}, which uses the {behaviors} that was there.")
    else:
        behaviors.write_bytes((starter / "behaviors.csv").read_bytes())
        say(f"Wrote {spec} and {behaviors}.")
    say(f"Next: riskcurve run {shlex.quote(str(spec))} --dry-run")
