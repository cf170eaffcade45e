"""`riskcurve rejudge`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

from riskcurve.cli.output import JsonFlag, emit
from riskcurve.core.errors import InputError


def rejudge(spec: Path, /, *, as_json: JsonFlag = False) -> int:
    """Score stored replies with each of the spec's judges that has not seen them.

    Add a judge to the run's spec first. No target is called, and earlier verdicts stay.

    Parameters
    ----------
    spec
        The spec of a run that has been started.
    """
    from riskcurve.core.run_spec import load_spec
    from riskcurve.runner.api import execute

    loaded = load_spec(spec)
    if not loaded.store_path.is_file():
        raise InputError(f"store: there is no {loaded.store_path} to rejudge. Run the spec first.")
    with redirect_stdout(sys.stderr):
        result = execute(loaded, progress=True, generate=False)
    emit(result, as_json)
    return 0 if result.complete else 1
