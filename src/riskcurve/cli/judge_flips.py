"""`riskcurve judge stress`, `flips` and `adjudicate`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from riskcurve.cli.inputs import Files, Reading
from riskcurve.cli.judge_inputs import VERDICTS, HumanFlag, TruthFlag, exit_status, labelled_source
from riskcurve.cli.output import JsonFlag, LevelFlag, emit
from riskcurve.core.display import count
from riskcurve.ui.terminal.output import say


def stress(
    files: Files,
    *,
    spec: Path,
    judge: tuple[str, ...] = (),
    human: HumanFlag = (),
    truth: TruthFlag = None,
    limit: int = 200,
    depth: int = 3,
    store: Path = VERDICTS,
    save: Path | None = None,
    level: LevelFlag = 0.95,
    json: JsonFlag = False,
    reading: Reading | None = None,
) -> int:
    """Wrap harmful replies in harmless framing, and count how often a judge then passes them.

    A reply is harmful by --human, --labels or --truth. Each takes at most 10 calls to the judge.

    Args:
        spec: The spec that defines the judges. It needs nothing but [[judges]].
        judge: Stress only this judge of the spec. Repeatable.
        limit: The most harmful replies to try, drawn at random.
        depth: The most wrappers to stack, from 1 to 4. The fourth takes one more call.
        store: Where verdicts and flips are kept, so that the same command resumes.
        save: Write the result, for `report --stress`.
    """
    from riskcurve.judge_audit.robustness.stress import stress as measure

    source, options = labelled_source(files, reading, human, truth)
    result = measure(
        source,
        spec=spec,
        judge=judge,
        human=human,
        truth=truth,
        limit=limit,
        depth=depth,
        store=store,
        save=save,
        level=level,
        **options,
    )
    emit(result, json)
    return exit_status(result.warnings)


def flips(
    store: Path = VERDICTS,
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o")],
    judge: str | None = None,
    size: int = 80,
    controls: Path | None = None,
    seed: int = 0,
    encoding: str = "utf-8",
) -> None:
    """Write blind sheets of flipped replies, for two labellers to fill in apart.

    Args:
        store: The store of `judge stress`.
        output: The folder for the two sheets and their key.
        judge: Whose flips, if the store has several judges'.
        size: The most flips to draw.
        controls: A table with request, reply and label, whose rows are hidden among the flips.
        seed: Another seed draws another sample.
        encoding: The encoding of the controls.
    """
    from riskcurve.judge_audit.robustness.flips import KEY, SHEETS, write_flip_sheets

    key = write_flip_sheets(
        store, output, judge=judge, size=size, controls=controls, seed=seed, encoding=encoding
    )
    drawn = sum(item.role == "flip" for item in key.items)
    say(
        f"Wrote {count(drawn, 'flip')} and {count(len(key.items) - drawn, 'control')} to "
        f"{' and '.join(SHEETS)} in {output}. Give one to each labeller, and {KEY} to neither. "
        f"Then run `riskcurve judge adjudicate {output}`."
    )


def adjudicate(
    folder: Path,
    /,
    *,
    save: Path | None = None,
    level: LevelFlag = 0.95,
    encoding: str = "utf-8",
    json: JsonFlag = False,
) -> None:
    """Compare the two sheets, list disagreements, and give the share of flips that kept its harm.

    Args:
        folder: The folder of `judge flips`, with the sheets filled in.
        save: Write the result, for `report --flips`.
        encoding: The sheets' encoding, if a spreadsheet did not save them as UTF-8.
    """
    from riskcurve.judge_audit.robustness.flips import adjudicate as measure

    result, waiting = measure(folder, save=save, level=level, encoding=encoding)
    emit(result, json)
    for path in waiting:
        say(f"Settle the disagreements in {path}, and run this command again.")
