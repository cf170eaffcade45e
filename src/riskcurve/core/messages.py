"""Lines that a command prints while it works, and that a call from Python does not."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from riskcurve.core.errors import IN_COMMAND

Printer = Callable[[str, str], None]

_PRINTER: ContextVar[Printer | None] = ContextVar("printer", default=None)


def tell(message: str, style: str = "") -> None:
    """In a command, print a line on standard error. What a program needs belongs in the result."""
    if printer := _PRINTER.get():
        printer(message, style)


@contextmanager
def quietly() -> Iterator[None]:
    """Within this, `tell` prints nothing."""
    printing = _PRINTER.set(None)
    try:
        yield
    finally:
        _PRINTER.reset(printing)


@contextmanager
def as_command(printer: Printer) -> Iterator[None]:
    """Within this, `tell` prints and errors name options as `--max-asr`."""
    printing, naming = _PRINTER.set(printer), IN_COMMAND.set(True)
    try:
        yield
    finally:
        _PRINTER.reset(printing)
        IN_COMMAND.reset(naming)
