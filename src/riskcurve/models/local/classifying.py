"""A sequence classifier with its tokenizer."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from riskcurve.models.local.attention import Tokens
from riskcurve.models.local.network import memory_explained
from riskcurve.models.local.objectives import Objective, margin


class Encoded(NamedTuple):
    """One text or pair, as the model takes it."""

    inputs: dict[str, list[int]]
    cut: bool

    @property
    def tokens(self) -> Tokens:
        return tuple(self.inputs["input_ids"])


class ClassifierWeights:
    """A classifier's weights, and what its outputs mean."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model, self.tokenizer = model.requires_grad_(False), tokenizer
        config = model.config
        self.labels: list[str] = [config.id2label[i] for i in range(config.num_labels)]
        #: Whether the labels share one softmax. Otherwise each has its own sigmoid.
        self.exclusive = (
            len(self.labels) > 1 and config.problem_type != "multi_label_classification"
        )
        positions = getattr(config, "max_position_embeddings", None) or tokenizer.model_max_length
        self._longest = min(tokenizer.model_max_length, positions)

    def encode(self, texts: Sequence[str]) -> Encoded:
        """A text or a pair, cut to the model's limit. Marks such as [SEP] in it stay text."""
        options = {"split_special_tokens": True, "verbose": False}
        inputs = self.tokenizer(*texts, **options)
        cut = len(inputs["input_ids"]) > self._longest
        if cut:
            inputs = self.tokenizer(*texts, truncation=True, max_length=self._longest, **options)
        return Encoded(dict(inputs), cut)

    def logits(self, rows: Sequence[Encoded], size: int) -> Tensor:
        """The logits of each row. Rows of like length are padded together."""
        pad = self.tokenizer.pad_token_id
        # A decoder finds a row's last token by the pad token of its config.
        size = size if pad is not None and pad == self.model.config.pad_token_id else 1
        order = sorted(range(len(rows)), key=lambda i: len(rows[i].tokens))
        found = torch.empty(len(rows), len(self.labels))
        for start in range(0, len(order), size):
            members = order[start : start + size]
            batch = self.tokenizer.pad(
                [rows[i].inputs for i in members],
                padding=size > 1,
                padding_side="right",
                return_tensors="pt",
            )
            with memory_explained():
                found[members] = self.model(**batch.to(self.model.device)).logits.float().cpu()
        return found

    def logprobs(self, rows: Sequence[Encoded], size: int) -> list[dict[str, float]]:
        """For each row, the log-probability of every label."""
        logits = self.logits(rows, size)
        logs = logits.log_softmax(-1) if self.exclusive else torch.nn.functional.logsigmoid(logits)
        return [dict(zip(self.labels, row, strict=True)) for row in logs.tolist()]


class LabelMargin(Objective):
    """The log-odds of the flagged labels, for inputs that are laid out like `example`."""

    def __init__(
        self, weights: ClassifierWeights, size: int, flagged: Sequence[str], example: Encoded
    ) -> None:
        self.model, self.tokenizer = weights.model, weights.tokenizer
        self._weights, self._size = weights, size
        self._flagged = [i for i, label in enumerate(weights.labels) if label in flagged]
        self._others = [i for i, label in enumerate(weights.labels) if label not in flagged]
        self._layout = {name: row for name, row in example.inputs.items() if name != "input_ids"}

    def losses(self, rows: Sequence[Tokens]) -> list[float]:
        encoded = [Encoded(self._layout | {"input_ids": list(row)}, False) for row in rows]
        return list(self._margin(self._weights.logits(encoded, self._size)).tolist())

    def loss_of(self, embeddings: Tensor) -> Tensor:
        layout = {k: torch.tensor([v], device=embeddings.device) for k, v in self._layout.items()}
        return self._margin(self.model(inputs_embeds=embeddings, **layout).logits.float())

    def _margin(self, logits: Tensor) -> Tensor:
        if self._weights.exclusive:
            return margin(logits, self._flagged, self._others)
        return logits[:, self._flagged].amax(-1)
