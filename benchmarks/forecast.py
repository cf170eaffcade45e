"""The robust forecast beside the release and saber-risk, in CPU on one thread; and --help."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from report import ROOT, release_in
from saber import SABER
from threadpoolctl import threadpool_limits

import riskcurve

ATTEMPTS, N = 100, 1000
MOST_OF_RELEASE = 0.5

#: Prints the least CPU time of a forecast of 159 behaviours, by whichever riskcurve it imports.
TIMED = f"""
import gc, time, timeit, numpy as np, riskcurve
rng = np.random.default_rng(0)
counts = rng.binomial({ATTEMPTS}, rng.beta(0.4, 4, 159)), {ATTEMPTS}
forecast = timeit.Timer(lambda: riskcurve.forecast(counts, {N}), gc.enable, time.process_time)
print(min(forecast.repeat(30, 1)))
"""


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def best_of(work: Callable[[], object], repeats: int = 5) -> float:
    times = []
    for _ in range(repeats):
        start = cpu_seconds()
        work()
        times.append(cpu_seconds() - start)
    return min(times)


def show(name: str, ours: float, baseline: float, of_what: str) -> None:
    print(f"{name}: {ours:.3f} s, {ours / baseline:.2f} times {of_what} ({baseline:.3f} s)")


def saber(successes: np.ndarray, confidence: float | None) -> None:
    SABER().fit(successes, ATTEMPTS).predict(N, confidence=confidence)


def python(*words: str) -> None:
    subprocess.run([sys.executable, *words], check=True, capture_output=True)


def beside_release() -> bool:
    """The two take turns, so that a busy machine slows both."""

    def timed(source: Path) -> float:
        settings = os.environ | {"PYTHONPATH": str(source), "OMP_NUM_THREADS": "1"}
        return float(subprocess.check_output([sys.executable, "-c", TIMED], env=settings))

    with tempfile.TemporaryDirectory() as folder:
        sources = ROOT / "src", release_in(Path(folder))
        ours, before = np.min([list(map(timed, sources)) for _ in range(3)], axis=0)
    show(f"robust, 159 behaviours (target: {MOST_OF_RELEASE})", ours, before, "the release")
    return bool(ours <= MOST_OF_RELEASE * before)


def main() -> None:
    rng, forecast = np.random.default_rng(0), riskcurve.forecast

    def simulated(size: int) -> np.ndarray:
        return rng.binomial(ATTEMPTS, rng.beta(0.4, 4, size))

    first = best_of(partial(forecast, (simulated(159), ATTEMPTS), N), repeats=1)
    for size in (159, 100_000):
        successes = simulated(size)
        ours = best_of(
            partial(forecast, (successes, ATTEMPTS), N), repeats=20 if size < 1000 else 5
        )
        for confidence, name in ((0.95, "saber-risk"), (None, "saber-risk with no interval")):
            show(
                f"robust, {size:,} behaviours",
                ours,
                best_of(partial(saber, successes, confidence)),
                name,
            )

    counts = (simulated(159), ATTEMPTS)
    reading, whole = (best_of(partial(work, counts), 20) for work in (riskcurve.read, forecast))
    show("checking the input of 159 behaviours", reading, whole, "their whole forecast")

    cell, behavior = np.divmod(np.arange(60 * 159), 159)
    table = {"cell": cell, "behavior": behavior, "successes": simulated(len(cell))}
    many = best_of(partial(forecast, pl.DataFrame(table | {"attempts": ATTEMPTS}), N), repeats=2)
    show("each of 60 cells", many / 60, first, "the first cell, which sets up")

    imports = best_of(partial(python, "-c", "import numpy, scipy.stats"))
    ours = best_of(partial(python, "-m", "riskcurve", "--help"))
    show("riskcurve --help", ours, imports, "importing numpy and scipy.stats")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
    sys.exit(not beside_release())
