"""A causal language model with its tokenizer, and batched forward passes through it."""

import math
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import groupby
from typing import Any

import torch
from jinja2 import TemplateError
from torch import Tensor
from transformers import GenerationConfig

from riskcurve.core.errors import InputError
from riskcurve.core.records import Message
from riskcurve.models.local.attention import Prefix, Rows, Tokens, common_length

# Ordinary text, since logits after untrained tokens magnify rounding errors.
_PROBE = ("The old clock in the hall struck nine, and then", "The old clock was made of")
_CONTEXT_KEYS = ("max_position_embeddings", "max_seq_len")
_SPREAD = 32  # rows whose lengths differ by more tokens than this go in separate batches


class Network:
    """Weights that may serve several roles at once. Use them only inside `held`."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model = model.eval().requires_grad_(False)  # so no pass records a graph unasked
        self.tokenizer = tokenizer
        self._lock = threading.RLock()
        config = model.config.get_text_config()
        self.parameters = _active_parameters(model, config)
        self.context: float = next(
            filter(None, (getattr(config, name, None) for name in _CONTEXT_KEYS)), math.inf
        )
        ends = model.generation_config.eos_token_id
        ends = ends if isinstance(ends, list) else [ends]
        self.stops: set[int] = {*ends, tokenizer.eos_token_id} - {None}
        # A checkpoint's own top-k or repetition penalty would change the rates being measured.
        model.generation_config = GenerationConfig(eos_token_id=sorted(self.stops), pad_token_id=0)
        self._prefix = Prefix()
        self.reach = _reach(config)  # the longest sequence that may share a cache
        if self.reach and not self._sharing_agrees():
            self.reach = 0
        #: The size of one token's attention cache, as the probe left it.
        self.token_bytes = sum(cache[:, :, :1].nbytes for cache in self._prefix.layers.values())

    @contextmanager
    def held(self) -> Iterator[None]:
        """Sole use of the weights."""
        with self._lock, memory_explained():
            yield

    def render(self, messages: Sequence[Message]) -> str:
        """A conversation as the model's chat template writes it, up to the start of the reply."""
        try:
            return self._rendered(messages, self._takes_parts)
        except TemplateError as error:
            name = self.tokenizer.name_or_path
            raise InputError(f"the chat template of {name!r} refuses this chat: {error}") from None

    @cached_property
    def _takes_parts(self) -> bool:
        """Some templates, such as Llama-Guard-3-1B's, silently drop text that is not in a list."""
        for parts in (False, True):
            if _PROBE[0] in self._rendered([{"role": "user", "content": _PROBE[0]}], parts):
                return parts
        raise TemplateError("it leaves out the user's text")

    def _rendered(self, messages: Sequence[Message], parts: bool) -> str:
        chat = [
            {**turn, "content": [{"type": "text", "text": turn["content"]}]} if parts else turn
            for turn in messages
        ]
        template = self.tokenizer.apply_chat_template
        return str(template(chat, tokenize=False, add_generation_prompt=True))

    def encode(self, text: str, marked: bool = False) -> Tokens:
        """A text's tokens; if `marked`, with the special ones that a chat template would add."""
        tokens = tuple(self.tokenizer.encode(text, add_special_tokens=marked, verbose=False))
        is_doubled = marked and tokens[:2] == (self.tokenizer.bos_token_id,) * 2
        # A template that opens with the start token, as WildGuard's does, needs no second.
        return tokens[1:] if is_doubled and self.encode(text)[:2] != tokens[:2] else tokens

    def decode(self, tokens: Sequence[int], marked: bool = False) -> str:
        """The text of a reply; if `marked`, with its special tokens."""
        return str(self.tokenizer.decode(list(tokens), skip_special_tokens=not marked))

    def unmarked(self, text: str) -> str:
        """A text without special tokens."""
        return self._special.sub("", text)

    @cached_property
    def _special(self) -> re.Pattern[str]:
        added = self.tokenizer.added_tokens_decoder.values()
        return re.compile("|".join(re.escape(token.content) for token in added if token.special))

    def batches(self, rows: Sequence[Tokens], size: int, growth: int = 0) -> Iterator[list[int]]:
        """Indices of rows in groups of like length, for rows that will grow by `growth` tokens."""
        order = sorted(range(len(rows)), key=lambda i: (len(rows[i]), rows[i]))
        shortest = -_SPREAD - 1

        def band(i: int) -> int:
            nonlocal shortest
            # The plain path is never padded: not every architecture honours a mask.
            spread = _SPREAD if len(rows[i]) + growth <= self.reach else 0
            if len(rows[i]) > shortest + spread:
                shortest = len(rows[i])
            return shortest

        for _, group in groupby(order, band):
            members = list(group)
            yield from (members[i : i + size] for i in range(0, len(members), size))

    def start(self, rows: Sequence[Tokens], keep: int = 1) -> tuple[Rows, Tensor]:
        """Rows on a shared cache, and the logits after their last `keep` tokens."""
        shared = min(common_length(rows), min(map(len, rows)) - keep)
        self._prefix = self._prefix.moved_to(rows[0][:shared], self.model)
        state = Rows(self.model, self._prefix, len(rows))
        return state, state.extend([row[shared:] for row in rows], keep)

    def logits(self, rows: Sequence[Tokens], keep: int = 1) -> Tensor:
        """The logits after the last `keep` tokens of each row of one of `batches`."""
        if max(map(len, rows)) <= self.reach:
            return self.start(rows, keep)[1].float()
        return self._plain_logits(rows, keep)

    def _plain_logits(self, rows: Sequence[Tokens], keep: int) -> Tensor:
        ids = torch.tensor(rows, device=self.model.device)
        return self.model(input_ids=ids, logits_to_keep=keep).logits[:, -keep:].float()

    def _sharing_agrees(self) -> bool:
        """Whether the shared cache gives this architecture's own next-token probabilities."""
        rows = [self.encode(text) for text in _PROBE]
        try:
            state, _ = self.start([row[:-1] for row in rows])
            shared = state.extend([row[-1:] for row in rows]).float()
            plain = torch.cat([self._plain_logits([row], 1) for row in rows])
        except Exception:  # each architecture fails in its own way, and `generate` runs them all
            return False
        distance = (shared.softmax(-1) - plain.softmax(-1)).abs().sum(-1).max() / 2
        return bool(distance < max(1e-3, 10 * torch.finfo(self.model.dtype).eps))


@contextmanager
def memory_explained() -> Iterator[None]:
    """Turn a full device into advice."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise InputError("the device ran out of memory: lower batch_size, and resume.") from None


def _active_parameters(model: Any, config: Any) -> float:
    """Those that one token passes through: no vision tower, and only the chosen experts."""
    parts = (
        [model] if config is model.config else [model.get_decoder(), model.get_output_embeddings()]
    )
    chosen = getattr(config, "num_experts_per_tok", None)
    return float(
        sum(
            weights[:chosen].numel() if chosen and ".experts." in name else weights.numel()
            for name, weights in torch.nn.ModuleList(parts).named_parameters()
        )
    )


def _reach(config: Any) -> float:
    """The length up to which every layer is plain causal attention, which a short probe misses."""
    kinds = set(getattr(config, "layer_types", None) or ())
    if not kinds <= {"full_attention", "sliding_attention", "chunked_attention"}:
        return 0
    limits = [getattr(config, name, None) for name in ("sliding_window", "attention_chunk_size")]
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":  # its positions change with the sequence's length
        limits.append(rope["original_max_position_embeddings"])
    return float(min((limit for limit in limits if limit), default=math.inf))
