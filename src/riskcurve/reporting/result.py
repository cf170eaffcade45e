"""What `report` returns."""

from dataclasses import dataclass, replace

from riskcurve.analysis.risk.result import Forecasts
from riskcurve.analysis.risk.text import blocks
from riskcurve.core.display import Block, Text


@dataclass(frozen=True, repr=False)
class Report(Forecasts):
    """The forecasts on the page. It prints the answer, and leaves the details to the page."""

    _page: str

    def _blocks(self) -> list[Block]:
        cells = tuple(replace(cell, fit=None, categories=(), fragile=()) for cell in self.cells)
        return [*blocks(replace(self, cells=cells)), Text(f"Wrote {self._page}", aside=True)]
