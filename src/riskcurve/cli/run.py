"""`riskcurve run`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

from riskcurve.cli.output import JsonFlag, emit


def run(spec: Path, /, *, dry_run: bool = False, as_json: JsonFlag = False) -> int:
    """Run a spec against a model, or resume it. Exits 1 while the run is incomplete.

    Parameters
    ----------
    spec
        A TOML file, such as `riskcurve init` writes.
    dry_run
        Print the requests, tokens and dollars that are left, and send nothing.
    """
    from riskcurve.core.run_spec import load_spec
    from riskcurve.runner.api import execute
    from riskcurve.runner.api import run as run_spec

    if dry_run:
        emit(run_spec(spec, dry_run=True), as_json)
        return 0
    # Ray and users' own functions print, and standard output is for the result alone.
    with redirect_stdout(sys.stderr):
        result = execute(load_spec(spec), progress=True)
    emit(result, as_json)
    return 0 if result.complete else 1
