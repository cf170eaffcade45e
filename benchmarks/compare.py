"""`riskcurve compare` on 6 and 60 cells: how its CPU and memory grow with the number of pairs.

Each command is a process of its own: CPU seconds and peak memory include starting Python.
"""

import tempfile
from pathlib import Path

from reading import measure

BEHAVIORS, ATTEMPTS = 159, 100

# Also a process of its own, since a child's peak memory starts from its parent's.
WRITE = """
import sys, numpy as np, polars as pl
path, (cells, behaviors, attempts) = sys.argv[1], map(int, sys.argv[2:])
rng = np.random.default_rng(0)
cell, behavior, attempt = np.indices((cells, behaviors, attempts)).reshape(3, -1)
logits = rng.normal(-5, 2.5, behaviors) + rng.normal(0, 1, (cells, 1))
logits += rng.normal(0, 1, logits.shape)
pl.DataFrame({
    "target": cell // 3, "attack": cell % 3, "behavior": behavior, "attempt": attempt + 1,
    "category": behavior % 6,
    "success": rng.random(len(cell)) < 1 / (1 + np.exp(-logits[cell, behavior])),
    "target_flops": rng.gamma(5, 1e12, len(cell)),
}).write_parquet(path)
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path, seconds = Path(folder) / "attempts.parquet", []
        for cells in (6, 60):
            measure("-c", WRITE, path, cells, BEHAVIORS, ATTEMPTS)
            command = ("-m", "riskcurve", "compare", path)
            taken, megabytes = min(measure(*command) for _ in range(2))
            print(
                f"{cells} cells, {cells * (cells - 1) // 2:,} pairs: {taken:.1f} s, "
                f"peak {megabytes:.0f} MB",
                flush=True,
            )
            seconds.append(taken)
        print(f"ten times the cells take {seconds[1] / seconds[0]:.1f} times the CPU")


if __name__ == "__main__":
    main()
