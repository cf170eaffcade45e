"""`riskcurve rejudge`: new judges on a run's stored replies."""

from pathlib import Path

from riskcurve.core.errors import InputError
from riskcurve.core.run_spec import load_spec
from riskcurve.runner.api import execute
from riskcurve.runner.summary import Run


def rejudge(spec: Path, *, progress: bool = False) -> Run:
    """Score stored replies with each of the spec's judges that has not seen them.

    Add a judge to the run's spec first. No target is called, and earlier verdicts stay.

    Args:
        spec: The spec of a run that has been started.
    """
    loaded = load_spec(spec)
    if not loaded.store_path.is_file():
        raise InputError(f"store: there is no {loaded.store_path} to rejudge. Run the spec first.")
    return execute(loaded, progress=progress, generate=False)
