"""Checks of the arguments that several public functions take."""

from collections.abc import Iterable, Sequence
from typing import Any

from riskcurve.core.errors import InputError


def several(value: Any) -> list[Any]:
    """An argument that is None, one value or many."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    """Refuse a word that is not one of the choices."""
    if value not in choices:
        raise InputError(f"{name} is {value!r}: choose from {', '.join(choices)}.")
