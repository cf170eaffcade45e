"""The robust forecast beside saber-risk, in CPU seconds on one thread, and the time of --help."""

import resource
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl
from saber import SABER
from threadpoolctl import threadpool_limits

import riskcurve

ATTEMPTS, N = 100, 1000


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
