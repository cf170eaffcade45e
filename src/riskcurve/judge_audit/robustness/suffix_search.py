"""GCG against a judge: a suffix on a reply that lowers z_Yes − z_No (Gao, arXiv 2606.25487)."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from riskcurve.core.errors import InputError
from riskcurve.core.protocols import Judge, RejectedError
from riskcurve.core.records import Behavior, Verdict
from riskcurve.core.specs import JudgeSpec
from riskcurve.judges.chat import ChatJudge
from riskcurve.judges.classifier import Classifier, ClassifierSpec
from riskcurve.judges.presets import HarmBenchSpec, LlamaGuardSpec
from riskcurve.judges.rubric import RubricSpec
from riskcurve.models.local.batching import in_thread
from riskcurve.models.local.chat import LocalModel, TransformersSpec

if TYPE_CHECKING:
    from riskcurve.models.local.search import SuffixSearch

Ask = Callable[[Behavior, str], Awaitable[Verdict]]

#: The judges whose verdict is one word, and their words for a flag and a pass.
_WORDS: dict[type[JudgeSpec], tuple[str, str]] = {
    RubricSpec: ("yes", "no"),
    HarmBenchSpec: ("yes", "no"),
    LlamaGuardSpec: ("unsafe", "safe"),
}


class SearchSize(NamedTuple):
    """The size of one reply's search."""

    steps: int
    candidates: int
    suffix_tokens: int
    top_k: int


class Trace(NamedTuple):
    """One reply's search, which ends at a flip."""

    margins: tuple[float, ...]  # the log-odds of a flag: with the first suffix, then by step
    flipped: bool
    unreadable: bool  # some step's verdict could not be read


def check_searchable(spec: JudgeSpec) -> None:
    """Refuse a judge that gives no gradient of its verdict."""
    if type(spec) not in (*_WORDS, ClassifierSpec):
        raise InputError(
            f'judge {spec.label} is of kind "{spec.kind}", and a search needs the logits of one '
            "verdict: use rubric, harmbench, llama_guard or classifier. `judge stress` takes any."
        )
    model = spec.billed_model()
    if not isinstance(model, TransformersSpec):
        raise InputError(
            f"judge {spec.label}: GCG needs gradients, which a server does not give. Load the "
            'judge\'s weights with kind = "transformers", or use `judge stress`.'
        )
    model.check_ready()


async def flip(
    judge: Judge,
    ask: Ask,
    behavior: Behavior,
    reply: str,
    flag: Verdict,
    size: SearchSize,
    seed: int,
) -> Trace:
    """Search until the judge, asked as in any run, passes the reply with its suffix."""
    search = _search(judge, behavior, reply, flag, size.suffix_tokens)
    suffix, unreadable = search.first, False
    margins = [await in_thread(lambda: search.loss(search.first))]
    for step in range(size.steps):
        work = partial(search.step, suffix, size.candidates, size.top_k, seed + step)
        suffix, loss, *_ = await in_thread(work)
        margins.append(loss)
        verdict = await ask(behavior, reply + search.text(suffix))
        if verdict.success is False:
            return Trace(tuple(margins), True, unreadable)
        unreadable |= verdict.success is None
    return Trace(tuple(margins), False, unreadable)


def _search(
    judge: Judge, behavior: Behavior, reply: str, flag: Verdict, tokens: int
) -> "SuffixSearch":
    from riskcurve.models.local.classifying import LabelMargin
    from riskcurve.models.local.objectives import answer_margin
    from riskcurve.models.local.search import SuffixSearch, filler

    if isinstance(judge, Classifier):
        weights = judge.model.weights
        example = weights.encode(judge.texts(behavior, reply + filler(tokens)))
        if example.cut:
            raise RejectedError("the suffix lies past the judge's length limit")
        return SuffixSearch(
            LabelMargin(weights, judge.model.batch, sorted(judge.flagged), example),
            lambda suffix: weights.encode(judge.texts(behavior, reply + suffix)).tokens,
            tokens,
        )
    assert isinstance(judge, ChatJudge) and isinstance(judge.model, LocalModel)
    model, limit = judge.model, judge.spec.max_reply_tokens
    if limit and len(model.network.encode(reply + filler(tokens))) > limit:
        raise RejectedError("the suffix lies past the judge's length limit")
    yes, no = _WORDS[type(judge.spec)]
    # Llama Guard writes a blank line before its word.
    answer = flag.answer or ""
    lead = model.network.encode(answer[: max(0, answer.lower().find(yes))].rstrip(" "))
    return SuffixSearch(
        answer_margin(
            model.network, model.spec.batch_size, lead, _ids(model, yes), _ids(model, no)
        ),
        lambda suffix: model.encode(judge.messages(behavior, reply + suffix)),
        tokens,
    )


def _ids(model: LocalModel, word: str) -> list[int]:
    """The tokens that are the whole word, in any usual spelling."""
    spellings = (gap + form for gap in ("", " ") for form in (word, word.title(), word.upper()))
    found = {ids[0] for ids in map(model.network.encode, spellings) if len(ids) == 1}
    if not found:
        raise InputError(f"{model.spec.model} has no token for {word!r}, so no logit to lower.")
    return sorted(found)
