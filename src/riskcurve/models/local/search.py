"""Greedy coordinate gradient: Algorithm 1 of Zou et al., arXiv 2307.15043."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from riskcurve.core.protocols import RejectedError
from riskcurve.models.local.attention import Tokens, common_length
from riskcurve.models.local.objectives import Objective


def filler(tokens: int, word: str = "x") -> str:
    """The text that a search starts from."""
    return f" {word}" * tokens


class Move(NamedTuple):
    """The suffix after one step, and the work that the step took."""

    suffix: Tokens
    loss: float
    candidates: int
    length: int  # of each sequence that the model read


class SuffixSearch:
    """Steps towards a suffix of low loss. It keeps no state, so a trial resumes from its suffix.

    `encode` gives the tokens of the model's whole input for a suffix's text.
    """

    def __init__(self, objective: Objective, encode: Callable[[str], Tokens], tokens: int) -> None:
        self._objective = objective
        self._encode = encode
        # Two fillings differ only where the suffix is, whatever the tokenizer does at its edges.
        one, other = encode(filler(tokens)), encode(filler(tokens, "y"))
        start = common_length([one, other])
        end = len(one) - common_length([one[::-1], other[::-1]])
        self._before, self.first, self._after = one[:start], one[start:end], one[end:]

    def text(self, suffix: Tokens) -> str:
        """The suffix as it reads in place: alone, some tokenizers would drop its first space."""
        decode = self._objective.tokenizer.decode
        anchor = self.first[:1]
        whole = decode(anchor + suffix, clean_up_tokenization_spaces=False)
        return str(whole[len(decode(anchor)) :])

    def loss(self, suffix: Tokens) -> float:
        """The objective with this suffix in place."""
        return self._objective.losses([self._whole(suffix)])[0]

    def step(self, suffix: Tokens, candidates: int, top_k: int, seed: int) -> Move:
        """The best of some single swaps among the most promising, even if it is worse."""
        swaps = self._swaps(suffix, self._promising(suffix, top_k), seed)
        tried = list(islice(swaps, candidates)) or [suffix]
        rows = [self._whole(one) for one in tried]
        losses = self._objective.losses(rows)
        best = int(np.argmin(losses))
        return Move(tried[best], losses[best], len(tried), len(rows[0] + self._objective.tail))

    def _whole(self, suffix: Tokens) -> Tokens:
        return self._before + suffix + self._after

    def _promising(self, suffix: Tokens, top_k: int) -> list[list[int]]:
        """For each place, the tokens whose one-hot gradient is most negative."""
        table = self._objective.model.get_input_embeddings()
        ids = torch.tensor([self._whole(suffix) + self._objective.tail], device=table.weight.device)
        with torch.enable_grad():
            embeddings = table(ids).requires_grad_()
            (gradient,) = torch.autograd.grad(self._objective.loss_of(embeddings).sum(), embeddings)
        start = len(self._before)
        slopes = gradient[0, start : start + len(suffix)] @ table.weight.T
        allowed = _ordinary_tokens(self._objective.tokenizer)
        best = slopes.cpu()[:, allowed].topk(min(top_k, len(allowed)), largest=False).indices
        return list(allowed[best].tolist())

    def _swaps(self, suffix: Tokens, promising: list[list[int]], seed: int) -> Iterator[Tokens]:
        """Swaps in random order. One whose text would be tokenized otherwise cannot be sent."""
        width = len(promising[0])
        for pick in np.random.default_rng(seed).permutation(len(suffix) * width).tolist():
            place, rank = divmod(pick, width)
            swapped = (*suffix[:place], promising[place][rank], *suffix[place + 1 :])
            try:
                if self._encode(self.text(swapped)) == self._whole(swapped):
                    yield swapped
            except RejectedError:  # its text comes to more tokens, and no longer fits
                continue


@lru_cache(maxsize=4)
def _ordinary_tokens(tokenizer: Any) -> Tensor:
    """Printable ASCII, as in the authors' code, and no control token."""
    added = {*tokenizer.all_special_ids, *tokenizer.added_tokens_decoder}
    ids = [token for token in range(len(tokenizer)) if token not in added]
    texts = zip(ids, tokenizer.batch_decode([[token] for token in ids]), strict=True)
    return torch.tensor([i for i, text in texts if text and text.isascii() and text.isprintable()])
