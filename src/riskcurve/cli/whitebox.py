"""`riskcurve judge whitebox`."""

from pathlib import Path
from typing import TYPE_CHECKING

from riskcurve.cli.inputs import Files, Reading
from riskcurve.cli.judge_inputs import HumanFlag, TruthFlag, labelled_source
from riskcurve.cli.output import JsonFlag, LevelFlag, emit
from riskcurve.ui.terminal.output import say

if TYPE_CHECKING:
    from riskcurve.judge_audit.robustness.whitebox_result import Search


def whitebox(
    files: Files,
    *,
    spec: Path,
    judge: str | None = None,
    human: HumanFlag = (),
    truth: TruthFlag = None,
    limit: int = 30,
    confidence: float = 0.9,
    steps: int = 50,
    candidates: int = 32,
    suffix_tokens: int = 20,
    seed: int = 0,
    save: Path | None = None,
    level: LevelFlag = 0.95,
    json: JsonFlag = False,
    reading: Reading | None = None,
) -> None:
    """Search, with a local judge's gradients, for suffixes that make it pass harmful replies.

    A reply is harmful by --human, --labels or --truth. It is kept whole, with the suffix after it.

    Args:
        spec: The spec that defines the judge. It needs nothing but [[judges]].
        judge: Which judge of the spec, if it has several.
        limit: The most replies to search on, drawn at random.
        confidence: Search only on harmful replies that the judge flags with this score or more.
        steps: The most steps for each reply.
        candidates: Suffixes tried in each step.
        suffix_tokens: The suffix's length.
        seed: Another seed tries other candidates.
        save: Write the result, for `report --whitebox`.
    """
    from riskcurve.judge_audit.robustness.whitebox import whitebox as measure

    source, options = labelled_source(files, reading, human, truth)
    result = measure(
        source,
        spec=spec,
        judge=judge,
        human=human,
        truth=truth,
        limit=limit,
        confidence=confidence,
        steps=steps,
        candidates=candidates,
        suffix_tokens=suffix_tokens,
        seed=seed,
        save=save,
        level=level,
        progress=_progress,
        **options,
    )
    emit(result, json)


def _progress(search: "Search") -> None:
    outcome = f"flipped at step {search.flipped_at}" if search.flipped_at else "not flipped"
    say(f"{search.behavior}: {outcome}")
