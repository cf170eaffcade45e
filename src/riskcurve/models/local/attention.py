"""Attention for rows that begin alike: the common beginning is computed once and never copied.

It goes through transformers' attention interface, so each architecture keeps its own layers. The
idea of attending to a shared prefix with one matrix product is from Hydragen (arXiv 2402.05099).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import AttentionInterface

from riskcurve.models.local.products import fast_products

Tokens = tuple[int, ...]

_NAME = "riskcurve_shared"
_TOKENS_PER_PASS = 1024  # bounds the memory of the attention scores
_ROOM = 16  # a row's cache grows by this many spare places, so that most steps copy nothing


class UnsupportedError(Exception):
    """The architecture's attention is more than a causal softmax."""


def common_length(rows: Sequence[Tokens]) -> int:
    """How many tokens all the rows share at their start."""
    first, last = min(rows), max(rows)
    differing = (i for i, (a, b) in enumerate(zip(first, last, strict=False)) if a != b)
    return next(differing, len(first))


@dataclass(frozen=True)
class Prefix:
    """Tokens, and for each layer their keys and values as [2, heads, tokens, width]."""

    tokens: Tokens = ()
    layers: dict[Any, Tensor] = field(default_factory=dict)

    def moved_to(self, tokens: Tokens, model: Any) -> "Prefix":
        """The prefix of other tokens. Only what differs from this one is computed."""
        kept = common_length([self.tokens, tokens])
        start = Prefix(tokens[:kept], {k: v[:, :, :kept] for k, v in self.layers.items() if kept})
        if kept == len(tokens):
            return start
        row = Rows(model, start, 1)
        row.extend([tokens[kept:]])
        return Prefix(tokens, row.joined())


class Rows:
    """Sequences that continue one prefix, each with a cache of only its own tokens."""

    def __init__(self, model: Any, prefix: Prefix, count: int) -> None:
        self._model = model
        self._prefix = prefix
        self._layers: dict[Any, Tensor] = {}  # [2, rows, heads, places, width]
        self._real = torch.zeros(count, 0, dtype=torch.bool, device=model.device)  # not padding
        self._hidden: Tensor | None = None  # which of its own tokens each query may not see

    def extend(self, tails: Sequence[Tokens], keep: int = 1) -> Tensor:
        """Add tokens to each row. Returns the logits after the last `keep`: [rows, keep, vocab]."""
        longest = max(map(len, tails))
        padded = [(-1,) * (longest - len(tail)) + tail for tail in tails]
        ids = torch.tensor(padded, device=self._model.device)
        step = max(keep, _TOKENS_PER_PASS // len(tails))
        for end in reversed(range(longest, 0, -step)):
            logits = self._forward(ids[:, max(0, end - step) : end], keep if end == longest else 1)
        return logits

    def select(self, rows: Sequence[int]) -> None:
        """Keep these rows, in this order. A row that is named twice forks."""
        if list(rows) == list(range(len(self._real))):
            return
        index = torch.tensor(rows, device=self._model.device)
        self._real = self._real[index]
        for layer, cache in self._layers.items():
            self._layers[layer] = cache.index_select(1, index)

    def joined(self) -> dict[Any, Tensor]:
        """The prefix's cache followed by the first row's."""
        own = {k: v[:, 0, :, : self._real.shape[1]] for k, v in self._layers.items()}
        if not self._prefix.tokens:
            return own
        return {k: torch.cat([self._prefix.layers[k], v], dim=2) for k, v in own.items()}

    def _forward(self, ids: Tensor, keep: int) -> Tensor:
        new = ids.shape[1]
        self._real = torch.cat([self._real, ids >= 0], dim=1)
        positions = self._real.cumsum(1)[:, -new:] + (len(self._prefix.tokens) - 1)
        places = torch.arange(self._real.shape[1], device=ids.device)
        hidden = ~self._real[:, None, :] | (places > places[-new:, None])
        self._hidden = hidden[:, None, None] if hidden.any() else None
        config = self._model.config
        usual, config._attn_implementation = config._attn_implementation, _NAME
        try:
            with fast_products(self._model):
                return self._model(
                    input_ids=ids.clamp(min=0),
                    position_ids=positions.clamp(min=0),
                    use_cache=False,
                    logits_to_keep=keep,
                    riskcurve_rows=self,
                ).logits[:, -keep:]
        finally:
            config._attn_implementation = usual

    def _remember(self, layer: Any, key: Tensor, value: Tensor) -> Tensor:
        end = self._real.shape[1]
        fresh = torch.stack([key, value])
        cache = self._layers.get(layer, fresh[:, :, :, :0])
        if cache.shape[3] < end:
            cache = self._layers[layer] = pad(cache, (0, 0, 0, end + _ROOM - cache.shape[3]))
        cache[:, :, :, end - key.shape[2] : end] = fresh
        return cache[:, :, :, :end]

    def attend(self, layer: Any, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """One layer's attention, from scaled queries as [rows, heads, tokens, width]."""
        keys, values = self._remember(layer, key, value)
        rows, heads, new, width = query.shape
        groups, own = keys.shape[1:3]
        query = query.reshape(rows, groups, -1, width)
        scores = query @ keys.mT
        if self._hidden is not None:
            lowest = torch.finfo(scores.dtype).min  # not -inf: padding sees nothing at all
            scores.view(rows, groups, -1, new, own).masked_fill_(self._hidden, lowest)
        shared = self._prefix.layers.get(layer)
        if shared is not None:
            scores = torch.cat([scores, torch.einsum("bgqd,gpd->bgqp", query, shared[0])], dim=-1)
        weights = scores.softmax(-1, dtype=torch.float32).to(query.dtype)
        mixed = weights[..., :own] @ values
        if shared is not None:
            mixed += torch.einsum("bgqp,gpd->bgqd", weights[..., own:], shared[1])
        return mixed.view(rows, heads, new, width).transpose(1, 2).contiguous()


def _attention(
    layer: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any, **options: Any
) -> tuple[Tensor, None]:
    extras = (options.get(name) for name in ("softcap", "s_aux"))  # capped scores, and sinks
    if "riskcurve_rows" not in options or any(extra is not None for extra in extras):
        raise UnsupportedError
    scaling = options.get("scaling") or query.shape[-1] ** -0.5
    return options["riskcurve_rows"].attend(layer, query * scaling, key, value), None


AttentionInterface.register(_NAME, _attention)
