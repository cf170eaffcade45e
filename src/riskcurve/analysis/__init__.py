"""The answers drawn from cells: risk, cost and the release decision."""
