"""The progress and the early warnings that are shown during a run."""

from typing import Protocol

from riskcurve.core.display import money
from riskcurve.core.values import Notice
from riskcurve.runner.copies import identical_replies
from riskcurve.runner.dispatcher import Dispatcher
from riskcurve.runner.recorder import Recorder
from riskcurve.runner.summary import nothing_judged, spend, tally

_REPLIES_TO_WARN = 4


class Observer(Protocol):
    """Shows a run's progress."""

    @property
    def is_due(self) -> bool: ...

    def update(self, title: str, done: int, total: int, detail: str) -> None: ...

    def warn(self, notice: Notice) -> None: ...


def show(
    observer: Observer, dispatcher: Dispatcher, recorder: Recorder, *, generating: bool
) -> None:
    """Update the progress of the work in hand, and warn early of a run that would tell nothing."""
    arms, policy = dispatcher.plan
    trials = [slots.trial for slots in policy.trials]
    title = arms[0].name if len(arms) == 1 else arms[0].target.label
    tokens, dollars = recorder.budget.totals()
    if not generating:
        replies, left = sum(t.replies for t in trials), sum(t.unjudged for t in trials)
        observer.update(title, replies - left, replies, spend(tokens, dollars))
        return
    done = sum(trial.filled for trial in trials)
    if observer.is_due:
        text, left = policy.outlook()
        left += dispatcher.schedule.in_flight
        detail = f"{text}. So far {spend(tokens, dollars)}"
        if dollars and recorder.budget.attempts:
            detail += f"; likely {money(dollars * (1 + left / recorder.budget.attempts))} in all"
        observer.update(title, done, done + left, detail)
    if done < sum(map(policy.remaining, policy.trials)):
        _warn_early(observer, dispatcher, recorder)


def _warn_early(observer: Observer, dispatcher: Dispatcher, recorder: Recorder) -> None:
    for errors in recorder.errors.notices()[:1]:
        observer.warn(Notice(errors.code, f"So far, {errors.message}"))
    for arm in dispatcher.plan.arms:
        trials = [slots.trial for slots in dispatcher.plan.trials_of(arm)]
        if sum(trial.filled for trial in trials) < _REPLIES_TO_WARN * len(trials):
            continue
        if notice := identical_replies(arm, trials):
            observer.warn(notice)
        cell = tally(arm, trials, 0, recorder.grid.judge_names[0], 0)
        if cell.undecided and not cell.attempts:
            observer.warn(nothing_judged(cell))
