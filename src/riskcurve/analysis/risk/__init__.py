"""Risk at N attempts: `forecast`, `backtest` and `plan`."""
