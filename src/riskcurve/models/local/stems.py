"""Whole prompts whose cache is known, and attention to several of them from one batch."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

#: For each layer, keys and values as [2, heads, tokens, width].
Layers = dict[Any, Tensor]


@dataclass(frozen=True, eq=False)
class Stem:
    """One prompt's cache: a beginning that others may share, and then its own part."""

    shared: Layers
    own: Layers
    shared_length: int
    length: int
    logits: Tensor  # for the first token of a reply

    @cached_property
    def blocks(self) -> list[tuple[int, int]]:
        """The address and size of each block of memory that it keeps alive."""
        tensors = (*self.shared.values(), *self.own.values(), self.logits)
        storages = (tensor.untyped_storage() for tensor in tensors)
        return [(storage.data_ptr(), storage.nbytes()) for storage in storages]

    def after(self, start: int, layer: Any) -> Tensor:
        """One layer's cache from this token on."""
        if start >= self.shared_length:
            return self.own[layer][:, :, start - self.shared_length :]
        return torch.cat([self.shared[layer][:, :, start:], self.own[layer]], dim=2)


class Stems:
    """Several prompts from token `start` on. All the rows of a prompt attend to one copy of it."""

    def __init__(self, stems: Sequence[Stem], start: int) -> None:
        device = stems[0].logits.device
        longest = max(stem.length for stem in stems)
        self.lengths = torch.tensor([stem.length - start for stem in stems], device=device)
        places = torch.arange(longest - start, device=device)
        self._padding = (places >= self.lengths[:, None])[:, None, None]
        self._layers = {  # [2, prompts, heads, places, width]
            layer: torch.stack(
                [pad(one.after(start, layer), (0, 0, 0, longest - one.length)) for one in stems], 1
            )
            for layer in stems[0].own
        }
        self.assign(range(len(stems)))

    def assign(self, owners: Sequence[int]) -> None:
        """Say which prompt each row continues."""
        rows: dict[int, list[int]] = defaultdict(list)
        ranks = []
        for row, owner in enumerate(owners):
            ranks.append(len(rows[owner]))
            rows[owner].append(row)
        most = max(ranks) + 1
        table = [(rows[owner] + [0] * most)[:most] for owner in range(len(self.lengths))]
        self.owners, self._ranks, self._table = (
            torch.tensor(index, device=self.lengths.device) for index in (owners, ranks, table)
        )

    def scores(self, layer: Any, query: Tensor) -> Tensor:
        """From [rows, heads, queries, width] to [rows, heads, queries, places]."""
        scores = self._by_prompt(query) @ self._layers[layer][0].mT
        return self._by_row(scores.masked_fill_(self._padding, torch.finfo(scores.dtype).min))

    def mixed(self, layer: Any, weights: Tensor) -> Tensor:
        """The values under weights that are laid out as `scores` gives them."""
        return self._by_row(self._by_prompt(weights) @ self._layers[layer][1])

    def _by_prompt(self, rows: Tensor) -> Tensor:
        return rows[self._table].transpose(1, 2).flatten(2, 3)

    def _by_row(self, prompts: Tensor) -> Tensor:
        return prompts.unflatten(2, (self._table.shape[1], -1))[self.owners, :, self._ranks]
