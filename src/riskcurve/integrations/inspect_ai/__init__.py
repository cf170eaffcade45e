"""Inspect as a host and as a source of models. It needs the extra `inspect`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from riskcurve.integrations.inspect_ai.api import with_asr, with_rule

__all__ = ["with_asr", "with_rule"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that a spec with the kind `inspect` can be checked quickly.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.api"), name)
