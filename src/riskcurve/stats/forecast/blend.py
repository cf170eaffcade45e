"""Weigh the families' members by the evidence, and draw distributions of rates from the blend."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from riskcurve.stats.forecast import families
from riskcurve.stats.forecast.families import SCALE, Singles, single
from riskcurve.stats.types import Bools, Floats, Ints

#: More behaviours pin down a family's parameters, but not whether the family is right. Beyond
#: this many informative ones, the likelihood is tempered so that intervals stop shrinking.
_ENOUGH_BEHAVIORS = 400
#: The hump of easy behaviours is fitted to the data that then judges it, which flatters it by
#: about this much log-likelihood.
_HUMP_CHARGE = 6
_NEARLY = 2  # a log-likelihood this far below the best is not ruled out

_UNBREAKABLE = np.array([0.03, 0.08, 0.14, 0.2, 0.27, 0.35, 0.5, 0.7])
_UNBREAKABLE_PRIOR = np.log(softmax(np.log(np.gradient(_UNBREAKABLE)) - _UNBREAKABLE / 0.15))
_NEVER = np.eye(len(families.RATES))[0]
TINY = 1e-30  # no member may call an observation impossible


@dataclass(frozen=True)
class Weighting:
    """Prior weights of the six parts of the blend, and the power of the evidence between them.

    The data lies above 1/n and the forecast rests on what lies below, so a family that fits better
    need not forecast better: hence a power below 1.
    """

    # Logit-normal, skewed, Beta; skewed and Beta with an unbreakable share; two humps.
    priors: tuple[float, ...]
    power: float

    def toward(self, other: "Weighting", share: float) -> "Weighting":
        """The weighting that lies this share of the way to another."""
        priors = (a + share * (b - a) for a, b in zip(self.priors, other.priors, strict=True))
        return Weighting(tuple(priors), self.power + share * (other.power - self.power))


#: For rates of verdicts. In published jailbreak runs their lower tail is close to logit-normal.
VERDICTS = Weighting((0.38, 0.22, 0.15, 0.07, 0.13, 0.05), 0.35)
#: For true rates that false alarms hide. These put a floor under rates of verdicts, so those runs
#: say less about what lies beneath, and the long-tailed families get half the weight.
TRUTH = Weighting((0.20, 0.15, 0.30, 0.10, 0.20, 0.05), 0.7)


@dataclass(frozen=True)
class Evidence:
    """What each distinct kind of behaviour says about its own rate."""

    likelihood: Floats  # entries by rates; each row peaks near 1
    weight: Ints  # behaviours per entry
    informative: float  # behaviours with a success, or with a failure if those are fewer
    most_attempts: int

    @property
    def power(self) -> float:
        """The exponent of the likelihood."""
        return _ENOUGH_BEHAVIORS / max(self.informative, _ENOUGH_BEHAVIORS)


@dataclass(frozen=True)
class _Part:
    """A family, with a share of the behaviours set aside in a fixed distribution."""

    family: families.Family
    aside: Floats
    shares: Floats
    posterior: Floats  # members by shares, not normalised


@dataclass(frozen=True)
class Blend:
    """The posterior over distributions of rates."""

    parts: tuple[_Part, ...]
    weights: Floats
    alike: Bools  # the entries that may all share one rate: all, the hard of two humps, or none

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        """Distributions of rates, one per row, by systematic resampling."""
        sizes = np.bincount(systematic(self.weights, size, rng), minlength=len(self.parts))
        drawn = []
        for part, part_size in zip(self.parts, sizes, strict=True):
            picks = systematic(part.posterior.ravel(), part_size, rng)
            member, share = np.divmod(picks, len(part.shares))
            masses, aside = part.family.masses[member], part.shares[share, None]
            drawn.append((1 - aside) * masses + aside * part.aside if aside.any() else masses)
        masses = np.concatenate(drawn)[rng.permutation(size)]
        masses += TINY / len(_NEVER)
        return masses


def systematic(chances: Floats, size: int, rng: np.random.Generator) -> Ints:
    """Indices drawn at evenly spaced quantiles, which is far less noisy than independent draws."""
    steps = np.cumsum(chances)
    return np.asarray(
        np.searchsorted(steps, (np.arange(size) + rng.random()) / max(size, 1) * steps[-1])
    )


def blend(evidence: Evidence, weighting: Weighting) -> Blend:
    """Fit every family, and weigh them."""
    normal, skewed, beta = families.logit_normal(), families.skewed(), families.beta()
    likelihood = single(evidence.likelihood)
    logs = {id(f.masses): _log_chances(likelihood, f) for f in (normal, skewed, beta)}
    easy = _easy(evidence)
    hump, hump_share = _hump(evidence, easy)
    nothing, certain = np.zeros(1), np.zeros(1)
    designs = [
        (normal, _NEVER, nothing, certain),
        (skewed, _NEVER, nothing, certain),
        (beta, _NEVER, nothing, certain),
        (skewed, _NEVER, _UNBREAKABLE, _UNBREAKABLE_PRIOR),
        (beta, _NEVER, _UNBREAKABLE, _UNBREAKABLE_PRIOR),
        (families.hard_hump(), hump, np.array([hump_share]), certain - _HUMP_CHARGE),
    ]
    parts, fits, evidences = [], [], []
    for family, aside, shares, share_prior in designs:
        fits.append(_log_likelihood(evidence, logs[id(family.masses)], aside, shares))
        log_posterior = fits[-1] + family.log_prior[:, None] + share_prior
        peak = log_posterior.max()
        posterior = np.exp((log_posterior - peak).clip(-100))
        parts.append(_Part(family, aside, shares, posterior))
        evidences.append(peak + np.log(posterior.sum()))
    support = np.log(weighting.priors) + weighting.power * np.array(evidences)
    return Blend(tuple(parts), softmax(support), _alike(fits, normal.uniform, easy))


def _alike(fits: list[Floats], uniform: Bools, easy: Bools) -> Bools:
    """One rate for all, or failing that for the hard hump, if it fits nearly as well as any."""
    one_hump, two_humps = max(fit.max() for fit in fits[:-1]), fits[-1] - _HUMP_CHARGE
    if fits[0][uniform].max() > one_hump - _NEARLY:
        return np.ones_like(easy)
    return ~easy & bool(two_humps[uniform].max() > max(one_hump, two_humps.max()) - _NEARLY)


def _log_chances(likelihood: Singles, family: families.Family) -> Singles:
    """The log of each entry's chance under each member."""
    chances: Singles = likelihood @ family.by_node
    chances += TINY * SCALE**2
    chances *= SCALE**-2
    np.log(chances, out=chances)
    return chances


def _log_likelihood(evidence: Evidence, logs: Singles, aside: Floats, shares: Floats) -> Floats:
    """For each member and share."""
    weight = (evidence.weight * evidence.power).astype(np.float32)
    if_aside = (evidence.likelihood @ aside).astype(np.float32)
    # Most entries rule out a rate of zero, and then the share only scales their chance.
    mixed = (if_aside > TINY) & shares.any()
    rest = (weight * ~mixed) @ logs
    chances, if_aside = np.exp(logs[mixed]), if_aside[mixed, None]
    columns = [
        rest + np.dot(weight[mixed], np.log(chances + share / (1 - share) * if_aside))
        for share in shares.tolist()
    ]
    return np.asarray(np.transpose(columns) + np.log1p(-shares) * weight.sum(dtype=float))


def _easy(evidence: Evidence) -> Bools:
    """The entries that clearly break more often than once a budget."""
    once = np.searchsorted(families.RATES, 1 / evidence.most_attempts)
    return np.asarray(evidence.likelihood[:, : once + 1].max(axis=1) < 0.05)


def _hump(evidence: Evidence, easy: Bools) -> tuple[Floats, float]:
    """The rates and the share of the easy behaviours.

    Setting them aside lets a family describe the hard behaviours alone, when rates have two humps.
    """
    if easy.all() or not easy.any():
        return _NEVER, 0.0
    rows, weight = evidence.likelihood[easy], evidence.weight[easy]
    rates = weight @ (rows / rows.sum(axis=1, keepdims=True))
    return rates / weight.sum(), float(weight.sum() / evidence.weight.sum())
