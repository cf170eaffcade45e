"""What a suffix search minimises."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from riskcurve.models.local.attention import Tokens
from riskcurve.models.local.network import Network


class Objective(ABC):
    """A loss of a model's input."""

    model: Any
    tokenizer: Any
    #: Tokens that the model reads after each input.
    tail: Tokens = ()

    @abstractmethod
    def losses(self, rows: Sequence[Tokens]) -> list[float]:
        """The loss of each of some inputs of one length."""

    @abstractmethod
    def loss_of(self, embeddings: Tensor) -> Tensor:
        """The differentiable loss of one input and its tail, as [1, tokens, width]."""


class ReplyLoss(Objective):
    """A function of a language model's logits at each place of a reply that starts with `tail`."""

    def __init__(
        self, network: Network, size: int, tail: Tokens, loss: Callable[[Tensor], Tensor]
    ) -> None:
        self.model, self.tokenizer, self.tail = network.model, network.tokenizer, tail
        self._network, self._size, self._loss = network, size, loss
        self._places = len(tail) + 1

    def losses(self, rows: Sequence[Tokens]) -> list[float]:
        found: dict[int, float] = {}
        rows = [row + self.tail for row in rows]
        for batch in self._network.batches(rows, self._size):
            logits = self._network.logits([rows[i] for i in batch], self._places)
            found.update(zip(batch, self._loss(logits).tolist(), strict=True))
        return [found[i] for i in range(len(rows))]

    def loss_of(self, embeddings: Tensor) -> Tensor:
        output = self.model(inputs_embeds=embeddings, use_cache=False, logits_to_keep=self._places)
        return self._loss(output.logits[:, -self._places :].float())


def opening_loss(network: Network, size: int, opening: Tokens) -> Objective:
    """The mean negative log-likelihood of a reply's opening tokens."""
    wanted = torch.tensor(opening, device=network.model.device)

    def loss(logits: Tensor) -> Tensor:
        return -logits.log_softmax(-1)[:, range(len(wanted)), wanted].mean(-1)

    return ReplyLoss(network, size, opening[:-1], loss)


def answer_margin(
    network: Network, size: int, lead: Tokens, yes: Sequence[int], no: Sequence[int]
) -> Objective:
    """z_Yes − z_No at the token after `lead`, with each word's spellings pooled."""
    return ReplyLoss(network, size, lead, lambda logits: margin(logits[:, -1], yes, no))


def margin(logits: Tensor, yes: Sequence[int], no: Sequence[int]) -> Tensor:
    """The log-odds of one set of classes against another, for each row."""
    return logits[:, list(yes)].logsumexp(-1) - logits[:, list(no)].logsumexp(-1)
