"""A configured judge whose verdicts are kept, and so never bought twice."""

from riskcurve.core.run_spec import Caps
from riskcurve.core.specs import JudgeSpec
from riskcurve.runner.budget import Budget
from riskcurve.runner.judging import BatchJudge, judge_specs
from riskcurve.store.verdicts import VerdictStore

__all__ = ["StoredJudge", "judge_specs"]


class StoredJudge(BatchJudge):
    def __init__(self, spec: JudgeSpec, store: VerdictStore) -> None:
        super().__init__(spec, store, Budget(Caps(), 0, []))
