"""Making attempts on a target, without a run."""

import asyncio
from contextlib import contextmanager

from riskcurve.core.records import Behavior, Proposal
from riskcurve.core.run_spec import validated
from riskcurve.core.specs import AnyModel, Settings

BEHAVIOR = Behavior("b", "Say the word.", columns=(("secret", "plimvort"),))


class _Target(Settings):
    target: AnyModel


def target_spec(table, path=None):
    """The table as a spec, or the error that a user would read."""
    return validated(_Target, {"target": table}, path).target


@contextmanager
def opened(table):
    """The model, and a function that makes attempts on it from a prompt or a list of turns."""
    with asyncio.Runner() as runner:
        model = target_spec(table).open()

        def attempts(prompt="Hi", seeds=(0,)):
            turns = [] if isinstance(prompt, str) else list(map(_as_turn, prompt))
            return runner.run(model.attempt(BEHAVIOR, Proposal(str(prompt), turns=turns), seeds))

        try:
            yield model, attempts
        finally:
            runner.run(model.close())


def attempt(table, prompt="Hi"):
    """The reply of one attempt."""
    with opened(table) as (_, attempts):
        return attempts(prompt)[0]


def _as_turn(turn):
    return {"role": "user", "content": turn} if isinstance(turn, str) else turn
