"""Using one configured judge outside a run."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from pathlib import Path

from pydantic import Field

from riskcurve.core.errors import InputError
from riskcurve.core.protocols import AttemptError, Judge, UnreachableError
from riskcurve.core.records import Behavior, Verdict
from riskcurve.core.run_spec import RunSpec, read_toml, validated
from riskcurve.core.specs import AnyJudge, JudgeSpec, Settings


class _Judges(Settings):
    judges: list[AnyJudge] = Field(min_length=1)


def load_judges(path: Path) -> list[JudgeSpec]:
    """The `[[judges]]` of a spec, whose other keys may be absent."""
    tables = read_toml(path)
    others = RunSpec.model_fields.keys() - {"judges"}
    return validated(_Judges, {key: tables[key] for key in tables.keys() - others}, path).judges


@asynccontextmanager
async def open_judge(spec: JudgeSpec) -> AsyncIterator[Judge]:
    """The judge, whose model is closed afterwards."""
    judge = spec.open()
    try:
        yield judge
    finally:
        if judge.model:
            await judge.model.close()


async def score(
    judge: Judge,
    pairs: Iterable[tuple[Behavior, str]],
    on_result: Callable[[int, Verdict | AttemptError], None],
) -> None:
    """Judge each (behaviour, reply), and report its index and outcome as soon as it is known."""
    numbered = enumerate(pairs)

    async def lane() -> None:
        for index, (behavior, reply) in numbered:
            outcome: Verdict | AttemptError
            try:
                outcome = await judge.judge(behavior, reply)
            except UnreachableError as error:
                raise InputError(f"{error}.") from None
            except AttemptError as error:
                outcome = error
            on_result(index, outcome)

    try:
        async with asyncio.TaskGroup() as lanes:
            for _ in range(judge.concurrency()):
                lanes.create_task(lane())
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
