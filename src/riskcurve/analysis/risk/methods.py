"""The published methods on a cell: which of them its design allows, and what to warn of."""

from dataclasses import dataclass

from riskcurve.analysis.risk.curve import Risk
from riskcurve.core.errors import InputError, option
from riskcurve.core.options import Method
from riskcurve.stats.forecast import beta_binomial, published
from riskcurve.stats.forecast.band import Curve
from riskcurve.stats.forecast.beta_binomial import BetaFit
from riskcurve.stats.forecast.counts import Counts


@dataclass(frozen=True)
class Estimator:
    """A method and the paper's two variations on it."""

    method: Method = "robust"
    small_n: bool = False
    two_stage: bool = False

    def __post_init__(self) -> None:
        if (self.small_n or self.two_stage) and self.method not in ("anchored", "plugin"):
            raise InputError(
                f"{option('small_n')} and {option('two_stage')} apply only to "
                f"{option('method', 'anchored')} or plugin."
            )

    @property
    def needs_fixed_counts(self) -> bool:
        """Whether it rests on k/n or the observed curve, which early stopping biases."""
        return self.two_stage or self.method in ("anchored", "fit", "naive")

    def check(self, risk: Risk) -> None:
        """Refuse a cell whose design invalidates this estimator."""
        if self.needs_fixed_counts and not risk.fixed:
            name = "the two-stage fit" if self.two_stage else f"the {self.method} method"
            raise InputError(
                f"{risk.cell.name}: {name} is biased when the number of attempts depended on the "
                "results (stopping is early). Use robust or plugin, or pass "
                f"{option('stopping', 'fixed')} if uneven counts were set beforehand."
            )

    def fit(self, counts: Counts) -> BetaFit | None:
        """The Beta that `anchored` and `plugin` use, where the counts can determine one."""
        if not fittable(counts):
            return None
        return (beta_binomial.fit_two_stage if self.two_stage else beta_binomial.fit)(counts)

    def curve(self, counts: Counts, level: float) -> Curve | None:
        """The published method's own curve, or None if the counts cannot determine it."""
        if self.method == "naive":
            return published.naive(counts)
        if self.method == "fit":
            return published.line(counts)
        if (fit := self.fit(counts)) is None:
            return None
        if self.method == "spike":
            return published.spike(beta_binomial.fit_spike(counts, level))
        if self.method == "plugin":
            return published.plugin(fit, level, self.small_n)
        return published.anchored(counts, fit, level, self.small_n)


def fittable(counts: Counts) -> bool:
    """Whether the Beta-Binomial likelihood applies: it cannot pool several batched successes."""
    pooled_batches = ((counts.batch > 1) & (counts.successes > 1)).any()
    return beta_binomial.identifiable(counts) and not pooled_batches
