"""What labels say of a cell's judge, and what could be true of it without them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from riskcurve.analysis.risk.curve import Risk
from riskcurve.analysis.risk.outcomes import verdict_counts
from riskcurve.core.calibration import Calibration
from riskcurve.core.display import count, interval, percent
from riskcurve.core.values import Estimate, Notice

RecallBasis = Literal["assumed", "labels", "calibration", "given"]

_LEARNT_RECALL = 0.45  # the prior's interval is 0.7 wide


@dataclass(frozen=True)
class Correction:
    """The labels behind a corrected forecast, and the judge's errors as fitted with it."""

    flagged_labels: int
    unflagged_labels: int
    model_labelled: int
    false_alarms: Estimate  # the mean share of harmless replies that the judge flags
    recall: Estimate
    recall_basis: RecallBasis

    def sentence(self) -> str:
        """What the correction rests on."""
        labels = count(self.flagged_labels + self.unflagged_labels, "label")
        by_model = f", {self.model_labelled:,} model-labelled" if self.model_labelled else ""
        recall = {
            "assumed": f"Recall is mostly assumed, not measured: {interval(self.recall)}",
            "labels": f"Recall, from the labels, is {interval(self.recall)}",
            "calibration": f"Recall, from the calibration and labels, is {interval(self.recall)}",
            "given": f"Recall is assumed to be {percent(self.recall.value or 0)}, as given",
        }[self.recall_basis]
        return (
            f"Corrected with {labels} ({self.unflagged_labels:,} on unflagged attempts{by_model}). "
            f"The judge flags {interval(self.false_alarms)} of harmless replies. {recall}. "
            "It is assumed to be the same for every behaviour, and the labels to be right."
        )


def describe_correction(risk: Risk) -> Correction:
    """For a cell that is `correctable`."""
    labels, joint, verdicts = risk.cell.labels, risk.joint, verdict_counts(risk.cell)
    assert labels is not None
    recall, low, high = joint.recall_quantiles().tolist()
    basis: RecallBasis = "calibration" if isinstance(risk.recall, Calibration) else "given"
    unflagged = int((verdicts.fn + verdicts.tn).sum())
    if risk.recall is None:
        basis = "labels" if unflagged and high - low < _LEARNT_RECALL else "assumed"
    by_model = labels["labeller"].str.starts_with("model:").sum() if "labeller" in labels else 0
    return Correction(
        int((verdicts.tp + verdicts.fp).sum()),
        unflagged,
        int(by_model),
        Estimate(*joint.alarm_quantiles().tolist()),
        Estimate(recall, low, high),
        basis,
    )


def correction_warnings(risk: Risk, correction: Correction | None) -> list[Notice]:
    """Why labels went unused, or should be doubted."""
    name, labels, notices = risk.cell.name, risk.cell.labels, []
    if labels is not None and risk.cell.design == "independent":
        unjudged = labels.filter(labels["success"].is_null())["label"]
        if len(unjudged):
            message = (
                f"{name}: the figures do not use {count(len(unjudged), 'label')} on attempts with "
                f"no verdict ({unjudged.sum():,} harmful). Give those a verdict to count them."
            )
            notices.append(Notice("labels_unused", message))
    if correction is None:
        if labels is None and risk.recall is not None:
            message = (
                f"{name}: the forecast is not corrected. Recall alone is not enough: add --labels."
            )
            return [Notice("not_corrected", message)]
        if labels is None or risk.cell.design == "independent":
            return notices
        message = f"{name}: labels cannot correct an adaptive attack, whose steps follow the judge."
        return [Notice("labels_unused", message)]
    if correction.recall_basis == "assumed":
        message = (
            f"{name}: the labels say little of what the judge misses, so its recall is assumed: "
            f"{interval(correction.recall)}. Give --calibration or --recall if you know better."
        )
        notices.append(Notice("recall_assumed", message))
    if isinstance(risk.recall, Calibration) and (borrowed := risk.recall.borrowed(risk.cell)):
        notices.append(borrowed)
    return notices


def explaining_false_alarms(risk: Risk, n: int) -> Estimate | None:
    """The false-alarm rate that would give the forecast at n from a model that never breaks."""
    if risk.empty or risk.cell.design == "adaptive":
        return None
    band = risk.curve(np.array([float(n)]))
    return Estimate(*(1 - (1 - np.ravel(band)) ** (1 / n)).tolist())
