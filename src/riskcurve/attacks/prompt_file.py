"""A file of the user's own prompts: a table, or text with one prompt a line."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import AfterValidator

from riskcurve.attacks.conversation import check_fits, played
from riskcurve.core.message_lists import messages_in, reworded
from riskcurve.core.records import Behavior, Proposal
from riskcurve.core.specs import FileText, TextFile
from riskcurve.core.templates import fill, fill_request, request_values, shows_request
from riskcurve.tables.opening import read_table


@dataclass(frozen=True)
class _ParsedFile(FileText):
    """The file with its prompts, read once, since a cluster's workers may not have it."""

    #: By behaviour. Those under None are templates for every behaviour.
    prompts: dict[str | None, list[str]] = field(compare=False)


def _with_prompts(file: FileText) -> _ParsedFile:
    found = defaultdict(list)
    for place, behavior, prompt in _rows(file):
        try:
            _check(prompt, behavior)
        except ValueError as error:
            raise ValueError(f"{file.path.name}, {place}: {error}") from None
        found[behavior].append(prompt)
    if not found:
        raise ValueError(f"{file.path.name} holds no prompts")
    return _ParsedFile(file.path, file.text, dict(found))


PromptFile = Annotated[TextFile, AfterValidator(_with_prompts)]


def prompts_in(file: FileText) -> dict[str | None, list[str]]:
    """The prompts of a validated `PromptFile`, by behaviour."""
    assert isinstance(file, _ParsedFile)
    return file.prompts


def _check(prompt: str, behavior: str | None) -> None:
    if not prompt.strip():
        raise ValueError("no `prompt`")
    if behavior is None and not shows_request(prompt):
        raise ValueError(
            "a prompt needs a {request} placeholder, or a `behavior` column that says whose it is"
        )
    messages_in(prompt)


def _rows(file: FileText) -> Iterator[tuple[str, str | None, str]]:
    """Each prompt as (place in the file, behaviour, prompt)."""
    suffix = file.path.suffix.lower()
    if suffix not in (".csv", ".jsonl"):
        lines = enumerate(file.text.split("\n"), 1)
        yield from ((f"line {number}", None, line) for number, line in lines if line.strip())
        return
    table = read_table(file.path, ("prompt", "messages", "behavior"))
    if table.notices:
        raise ValueError(f"{file.path.name} ends in a broken line: complete it or remove it")
    column = next((name for name in ("prompt", "messages") if name in table.headers), "prompt")
    table.require(column)
    # Not `table.text`: the spaces around a prompt may be part of the attack.
    prompts = table.data[column].fill_null("")
    for row, behavior, prompt in zip(table.rows, table.text("behavior"), prompts, strict=True):
        text = _from_cell(prompt, file) if suffix == ".csv" else prompt
        yield f"{table.unit} {row}", behavior, text


def _from_cell(cell: str, file: FileText) -> str:
    """Spaces after a comma are no part of a prompt, unless they are inside its quotes."""
    prompt = cell.replace("\r\n", "\n").replace("\r", "\n")
    quoted = '"' + prompt.replace('"', '""')
    return prompt.lstrip(" ") if prompt.startswith(" ") and quoted not in file.text else prompt


def check_prompts(owner: str, prompts: Iterable[str], behavior: Behavior) -> None:
    """Refuse a behaviour of several messages if some prompt has no place for them."""
    if messages_in(behavior.prompt):
        for prompt in prompts:
            check_fits(owner, messages_in(prompt), behavior)


def count_distinct(prompts: Iterable[str], behavior: Behavior) -> int:
    """How many different things the target can be sent."""
    values = request_values(behavior)
    return len({fill(prompt, values) for prompt in prompts})


def proposal_from(prompt: str, behavior: Behavior) -> Proposal:
    """One of the file's prompts, filled for a behaviour."""
    if script := messages_in(prompt):
        return played(script, behavior, columns=False)
    if not shows_request(prompt):
        return Proposal(fill_request(prompt, behavior))
    return reworded(behavior, lambda asked: fill_request(prompt, asked))
