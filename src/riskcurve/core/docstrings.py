"""Docstrings as the one description of an option, for `help()` and for the command's help."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

from riskcurve.core.options import SHARED

Function = TypeVar("Function", bound=Callable[..., Any])

_ARGS = "\n\nArgs:\n"
_ENTRY = re.compile(r"^ {4}\**(\w+): (.*(?:\n {5,}.*)*)", re.MULTILINE)


def description(function: Callable[..., Any]) -> str:
    """The docstring without its Args section, which comes last."""
    return (inspect.getdoc(function) or "").partition(_ARGS)[0]


def described_options(function: Callable[..., Any]) -> dict[str, str]:
    """Each parameter's description: the docstring's own, or else the shared one."""
    section = (inspect.getdoc(function) or "").partition(_ARGS)[2]
    known = SHARED | {name: " ".join(text.split()) for name, text in _ENTRY.findall(section)}
    return {name: known[name] for name in inspect.signature(function).parameters if name in known}


def with_shared_options(function: Function) -> Function:
    """Complete a public function's docstring with the shared options that it takes."""
    entries = (
        textwrap.fill(
            f"{name}: {text}",
            96,
            initial_indent=" " * 4,
            subsequent_indent=" " * 8,
            break_on_hyphens=False,
        )
        for name, text in described_options(function).items()
    )
    function.__doc__ = description(function) + _ARGS + "\n".join(entries)
    return function
