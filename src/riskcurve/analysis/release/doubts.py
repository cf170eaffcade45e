"""The warnings that a pass names in its headline. They change its wording, never its verdict."""

from collections.abc import Iterable, Iterator

from riskcurve.analysis.release.result import Caveat
from riskcurve.core.values import Notice

#: Each says that the figure may be lower than the truth, for a cause that no gap records.
DOUBTS = frozenset(
    {
        "attacks_pooled",
        "baseline_unmatched",
        "borrowed_calibration",
        "copied_choices",
        "design_assumed",
        "design_overridden",
        "hash_check",
        "identical_replies",
        "judge_wrong_turn",
        "judges_differ",
        "key_in_reply",
        "maybe_adaptive",
        "model_labelled",
        "models_pooled",
        "other_verdicts",
        "possible_copy",
        "reasoning_in_text",
        "scorers_skipped",
        "server_moved",
        "settings_pooled",
        "stopping_overridden",
        "threshold_out_of_range",
        "unfilled_placeholder",
    }
)


def doubt_caveats(warnings: Iterable[Notice]) -> Iterator[Caveat]:
    for code in sorted(DOUBTS.intersection(notice.code for notice in warnings)):
        yield Caveat(code, None, f"The warning {code} could mean that the risk is higher.")
