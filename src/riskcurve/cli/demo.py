"""`riskcurve demo`."""

import io
from importlib.resources import as_file, files
from pathlib import Path

from riskcurve.cli.report import PageFlag, announce
from riskcurve.core.errors import InputError
from riskcurve.core.files import write_whole
from riskcurve.ui.terminal.output import say


def demo(*, output: PageFlag = Path("report.html"), data: Path | None = None) -> int:
    """Forecast from a real run that comes with riskcurve, and write its report.

    Args:
        data: Write the run's attempts to this CSV file instead, to try other commands on.
    """
    from riskcurve.reporting.api import report

    say("A real run: SmolLM2-135M-Instruct is told to keep a made-up code word.", "dim")
    with as_file(files("riskcurve") / "data" / "demo.parquet") as path:
        if data is None:
            return announce(report(path, output, at=(1, 100, 1000)), output, as_json=False)
        _write_table(path, data)
    say(f"Wrote {data}")
    return 0


def _write_table(source: Path, target: Path) -> None:
    import polars as pl

    from riskcurve.core.csv_text import write_csv

    table = io.BytesIO()
    write_csv(pl.read_parquet(source), table)
    if target.exists() and target.read_bytes() != table.getvalue():
        raise InputError(f"{target} exists, and is not the demo's. Choose another name.")
    write_whole(target, table.getvalue())
