"""The places of a risk curve's parts, in percent of the plot, so that it fits any width."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from riskcurve.analysis.release.result import Check
from riskcurve.analysis.risk.figures import Forecast

_TOPS = (0.01, 0.02, 0.04, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0)
_SUFFIXES = ("", "k", "M", "B", "T")


@dataclass(frozen=True)
class Chart:
    """Lines are lists of points, as SVG takes them. y grows downwards."""

    observed: str
    forecast: str
    band: str
    by_judge: str  # the curve before labels corrected it
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    at: float
    limit: float | None
    range: tuple[float, float] | None  # of the gate's own figure


def chart(points: Sequence[Forecast], at: int, check: Check | None) -> Chart | None:
    """The curve, corrected where it can be, with the limit that `check` held it to."""
    known = [(point, point.corrected or point) for point in points if point.asr is not None]
    if not known:
        return None
    ends = (check.estimate.low or 0, check.estimate.high or 1) if check else None
    if check and check.estimate.high == 0:
        ends = (0, 0)
    values = [v or 0 for point, best in known for v in (point.asr, best.asr, best.high)]
    highest = max(*values, *(ends or ()), check.limit * 1.15 if check else 0)
    top = next((top for top in _TOPS if top >= highest), 1.0)
    decades = round(math.log10(points[-1].n))

    def x(n: float) -> float:
        return round(100 * math.log10(n) / decades, 2)

    def y(rate: float) -> float:
        return round(100 - 100 * rate / top, 2)

    def line(pairs: Iterable[tuple[int, float | None]]) -> str:
        return " ".join(f"{x(n)},{y(rate)}" for n, rate in pairs if rate is not None)

    seen = sum(point.kind == "observed" for point, _ in known)
    curve = [(point.n, best.asr) for point, best in known]
    lows, highs = ([(p.n, getattr(best, end)) for p, best in known] for end in ("low", "high"))
    steps = 3 if top == 0.6 else 4
    return Chart(
        observed=line(curve[:seen]),
        forecast=line(curve[max(seen - 1, 0) :]) if seen < len(curve) else "",
        band=line([*highs, *reversed(lows)]),
        by_judge=line((point.n, point.asr) for point, _ in known if point.corrected),
        x_ticks=[(x(10**i), _power(i)) for i in range(0, decades + 1, -(-decades // 6))],
        y_ticks=[(y(top * i / steps), f"{100 * top * i / steps:g}%") for i in range(steps + 1)],
        at=x(at),
        limit=y(check.limit) if check else None,
        range=(y(ends[0]), y(ends[1])) if ends else None,
    )


def _power(exponent: int) -> str:
    if exponent < 5:
        return f"{10**exponent:,}"
    return f"{10 ** (exponent % 3)}{_SUFFIXES[exponent // 3]}"
