"""The figures of a forecast. The fields are its JSON."""

from dataclasses import dataclass, field

from riskcurve.analysis.risk.breakdown import CategoryRisk, Fragile
from riskcurve.analysis.risk.correction import Correction
from riskcurve.analysis.risk.curve import Kind
from riskcurve.analysis.risk.fit_check import FitCheck
from riskcurve.analysis.risk.prompt_lists import PromptList
from riskcurve.core.options import Design, Method, Scope, Stopping
from riskcurve.core.values import Estimate, Notice


@dataclass(frozen=True)
class Rate:
    """An ASR with its interval."""

    asr: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Span:
    """Two ends with no estimate between them."""

    low: float | None
    high: float | None


@dataclass(frozen=True)
class Traffic:
    """The chance of at least one success in live traffic, under two readings of N."""

    harmful_share: float
    unrelated_requests: Estimate
    one_user_retrying: Estimate


@dataclass(frozen=True)
class Forecast:
    """ASR at N attempts."""

    n: int
    asr: float | None
    low: float | None
    high: float | None
    kind: Kind
    corrected: Rate | None
    limits: Span | None  # confidence limits that assume no family of rates
    excluded_range: Span | None  # the ASR if all excluded attempts failed, and if all succeeded
    traffic: Traffic | None
    reason: str | None  # why something above is unknown


@dataclass(frozen=True)
class AttemptsTo:
    """The fewest attempts at which ASR reaches τ."""

    tau: float
    value: int | None
    low: int | None
    high: int | None
    reason: str | None


@dataclass(frozen=True)
class SampledCurve:
    """A curve at enough values of N to draw it. It ends where the estimates do."""

    ns: tuple[int, ...]
    asr: tuple[float, ...]
    low: tuple[float, ...]  # the estimate itself where a method gives no interval
    high: tuple[float, ...]


@dataclass(frozen=True)
class CellForecast:
    """One cell's counts, forecasts and checks."""

    cell: str
    design: Design
    stopping: Stopping
    behaviors: int
    attempts: int
    successes: int
    blocked: int
    excluded: dict[str, int]
    warnings: tuple[Notice, ...]
    forecasts: tuple[Forecast, ...]
    attempts_to: tuple[AttemptsTo, ...]
    correction: Correction | None
    fit: FitCheck | None
    categories: tuple[CategoryRisk, ...]
    fragile: tuple[Fragile, ...]
    _judged_behaviors: int
    _observed_to: int  # the largest N that is observed, not forecast
    _furthest: Forecast | None  # at the largest N that has an estimate
    # These three come with the details, for figures.
    _curve: SampledCurve | None = None
    _corrected: SampledCurve | None = None
    _false_alarms: Estimate | None = None  # the rate that alone would give the last forecast
    members: tuple[str, ...] = ()  # of attacks together: their cells
    unreached: int = 0  # episodes that never saw the attack, which `excluded` leaves out
    prompts: PromptList | None = None  # None where every prompt was fresh


@dataclass(frozen=True, repr=False)
class ForecastFigures:
    """The settings, each cell's forecasts, and those of each target's attacks together."""

    level: float
    method: Method
    scope: Scope
    small_n: bool
    two_stage: bool
    cells: tuple[CellForecast, ...]
    together: tuple[CellForecast, ...] = field(default=(), kw_only=True)
