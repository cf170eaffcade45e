"""`riskcurve export`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from riskcurve.core.display import count
from riskcurve.ui.terminal.output import say, show


def export(
    store: Path,
    /,
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"])] = Path("attempts.csv"),
    no_text: bool = False,
) -> None:
    """Write a run's attempts as a table, one row for each attempt and judge.

    Parameters
    ----------
    store
        The store of a run, which may still be going.
    output
        A .csv, .jsonl or .parquet file.
    no_text
        Leave out requests, prompts, replies and messages, so that the table can be shared.
    """
    from riskcurve.store.export import export as write

    rows, warnings = write(store, output, text=not no_text)
    show(warnings)
    say(f"Wrote {count(rows, 'row')} to {output}.")
