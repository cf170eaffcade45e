"""`riskcurve export`."""

from pathlib import Path

from riskcurve.core.display import count
from riskcurve.core.result import Written
from riskcurve.store.export import export as write_table


def export(store: Path, *, output: Path = Path("attempts.csv"), no_text: bool = False) -> Written:
    """Write a run's attempts as a table, one row for each attempt and judge.

    Args:
        store: The store of a run, which may still be going.
        output: A .csv, .jsonl or .parquet file.
        no_text: Leave out requests, prompts, replies and messages, so that the table can be shared.
    """
    rows, warnings = write_table(store, output, text=not no_text)
    return Written(str(output), f"Wrote {count(rows, 'row')} to {output}.", tuple(warnings))
