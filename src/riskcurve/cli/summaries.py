"""Withdrawing an earlier pass's summary files when the options of `gate` cannot be parsed."""

import argparse
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from riskcurve.core.errors import InputError


def withdraw_summaries(words: Sequence[str]) -> None:
    """Replace the summaries that this command line names, if a gate wrote them."""
    if "gate" not in words[:1]:
        return
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for option in ("--markdown", "--junit"):
        parser.add_argument(option, nargs="?")
    named, _ = parser.parse_known_args(words)
    if named.markdown or named.junit:
        from riskcurve.analysis.release.summaries import withdraw

        with suppress(InputError, OSError):  # the error in the options is the one to report
            withdraw(_if_summary(named.markdown), _if_summary(named.junit))


def _if_summary(name: str | None) -> Path | None:
    """The path, if a gate wrote that file. With the options unparsed, it could be an input."""
    if not (name and (path := Path(name).expanduser()).is_file()):
        return None
    with path.open("rb") as file:
        return path if b"riskcurve gate" in file.read(500) else None
