"""Checks of the arguments that several public functions take."""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, cast, get_args

from riskcurve.core.errors import InputError, option
from riskcurve.core.options import FigureFormat


def several(value: Any) -> list[Any]:
    """An argument as a list, whether it is None, one value or many."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def paths_in(source: Any) -> list[Path]:
    """The paths that a source names, in order. Frames, arrays and data already read name none."""
    items = source if isinstance(source, list | tuple) else [source]
    return [Path(item).expanduser() for item in items if isinstance(item, str | PathLike)]


def spec_in(source: Any) -> Path | None:
    """The spec that was given in place of data, if one was."""
    paths = paths_in(source)
    specs = [path for path in paths if path.suffix.lower() == ".toml"]
    if specs and len(paths) > 1:
        raise InputError(f"{specs[0]} is a spec, which names its own store: give it alone.")
    return specs[0] if specs else None


def figure_format(figure: Path) -> FigureFormat:
    """The format that a figure's file name asks for."""
    suffix = figure.suffix[1:].lower()
    if suffix not in get_args(FigureFormat):
        raise InputError(f"{option('figure', str(figure))}: end the name in .png, .svg or .pdf.")
    return cast(FigureFormat, suffix)


def check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    """Refuse a word that is not one of the choices."""
    if value not in choices:
        raise InputError(f"{option(name)} is {value!r}: choose from {', '.join(choices)}.")
