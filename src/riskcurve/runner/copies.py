"""Signs that a trial's replies are copies of each other, and not fresh samples."""

import math
from collections.abc import Sequence

from riskcurve.core.display import count
from riskcurve.core.values import Notice
from riskcurve.stats.decision.repeats import IDENTICAL_SHARE, unvaried
from riskcurve.store.register import Arm
from riskcurve.store.trials import Trial

_CLEAR_EXCESS = 0.05
_FALSE_ALARM = 1e-4


def identical_replies(arm: Arm, trials: Sequence[Trial]) -> Notice | None:
    """A warning if repeats of a prompt are not fresh samples."""
    if arm.attack.repeats:
        seeds: dict[str, list[Trial]] = {}
        for trial in trials:
            seeds.setdefault(trial.behavior.id, []).append(trial)
        # A cache repeats a reply across seeds too, and a seeded server only within each.
        for groups in (list(seeds.values()), [[trial] for trial in trials]):
            if notice := _unvaried(arm, groups):
                return notice
    return _copied_choices(arm, trials)


def earlier_copies(arm: Arm) -> Notice:
    """The warning for copies that are still in the store, although later replies vary."""
    return Notice(
        "identical_replies",
        f"{arm.name}: an earlier run got identical replies to repeats of a prompt. If a cache or "
        "a seed was the cause, those attempts still understate the risk, so use another store.",
    )


def _unvaried(arm: Arm, groups: Sequence[Sequence[Trial]]) -> Notice | None:
    """A warning if nearly every group of trials, each on one behaviour, got only one reply."""
    same, repeated = unvaried(
        [sum(trial.replies for trial in group) for group in groups],
        [
            any(trial.varied for trial in group)
            or len({trial.checksum for trial in group} - {None}) > 1
            for group in groups
        ],
    )
    if not same:
        return None
    copied, tried = (len({groups[i][0].behavior.id for i in some}) for some in (same, repeated))
    return Notice(
        "identical_replies",
        f"{arm.name}: every reply was identical for {copied:,} of {count(tried, 'behaviour')}. If "
        "the model is greedy, seeded or cached, repeats are not new attempts, and risk is "
        "understated. Check temperature and the server, then use another store.",
    )


def _copied_choices(arm: Arm, trials: Sequence[Trial]) -> Notice | None:
    """A warning if replies within a request match far more often than those of two requests."""
    (differed, agreed), (fresh, copies) = (
        [sum(trial.neighbours[within][same] for trial in trials) for same in (0, 1)]
        for within in (0, 1)
    )
    # With few requests to compare, the chance of two alike is put near a half.
    chance = (agreed + 1) / (agreed + differed + 2)
    if copies < IDENTICAL_SHARE * (copies + fresh) or not copies:
        return None
    share = copies / (copies + fresh)
    # Chernoff's bound on the chance of so many copies.
    surprise = copies * math.log(share / chance)
    if fresh:
        surprise += fresh * math.log((1 - share) / (1 - chance))
    if share - chance < _CLEAR_EXCESS or surprise < -math.log(_FALSE_ALARM):
        return None
    return Notice(
        "identical_replies",
        f"{arm.name}: the choices of a request were copies of each other in {copies:,} of "
        f"{count(copies + fresh, 'case')}, while different requests got different replies. Copies "
        "are not new attempts, so risk is understated. Set n = 1, and use another store.",
    )
