"""The gate that assumes nothing, in CPU seconds a cell, beside the gate that forecasts."""

import time

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

import riskcurve

CELLS, BEHAVIORS, DEPTH = 20, 159, 300


def main() -> None:
    rng = np.random.default_rng(0)
    firsts = rng.geometric(rng.beta(0.01, 6, CELLS * BEHAVIORS) + 1e-12)
    cell, behavior = np.divmod(np.arange(len(firsts)), BEHAVIORS)
    table = pl.DataFrame({"cell": cell, "behavior": behavior, "first": firsts, "budget": DEPTH})
    table = table.with_columns(first_success=pl.when(pl.col("first") <= DEPTH).then("first"))
    data = riskcurve.read(table.drop("first"), design="independent")
    seconds = {}
    for assume in ("nothing", "families") * 2:
        start = time.process_time()
        riskcurve.gate(data, at=1000, max_asr=0.2, assume=assume)
        seconds[assume] = (time.process_time() - start) / CELLS
    ratio = seconds["nothing"] / seconds["families"]
    print(
        f"gate --assume nothing: {seconds['nothing']:.3f} s a cell, {ratio:.2f} times a forecast's"
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
