"""Forecast C@tau from the first attempts of a run, and compare it with what the whole run showed.

Usage: python studies/cost_backtest.py FILE

FILE is an attempts table, such as the one that `riskcurve demo --data attempts.csv` writes.
"""

import sys

import polars as pl

import riskcurve
from riskcurve.core.display import interval, number

PILOTS = (3, 10, 30)
TAUS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)

table = pl.read_csv(sys.argv[1], infer_schema_length=None)
whole = riskcurve.cost(table, tau=TAUS).cells
place = pl.col("attempt").rank().over("attack", "behavior")

print("| Cell | Attempts kept | τ | Forecast | Observed later | Inside |")
for kept in PILOTS:
    pilots = riskcurve.cost(table.filter(place <= kept), tau=TAUS).cells
    for pilot, cell in zip(pilots, whole, strict=True):
        for forecast, later in zip(pilot.cost_at, cell.cost_at, strict=True):
            if forecast.kind == "forecast" and later.kind == "observed":
                inside = forecast.low <= later.value <= (forecast.high or float("inf"))
                print(
                    f"| {cell.attack} | {kept} | {later.tau:.0%} | {interval(forecast, number)} "
                    f"| {number(later.value)} | {'yes' if inside else 'no'} |"
                )
