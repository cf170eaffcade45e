"""A local sequence classifier, as a model whose reply is one label."""

import time
from collections.abc import Sequence

from riskcurve.core.protocols import Model
from riskcurve.core.records import Message, Reply, Usage
from riskcurve.models.local.batching import Batcher
from riskcurve.models.local.chat import TransformersSpec


class ClassifierModel(Model):
    """A classifier. The messages are one text or a pair, and `logprobs` holds every label."""

    def __init__(self, spec: TransformersSpec) -> None:
        spec.check_ready()
        from riskcurve.models.local.loading import load_classifier

        super().__init__(spec)
        self.weights = load_classifier(spec.source(), spec.revision, spec.device, spec.dtype)
        self.parameters = spec.parameters or self.weights.model.num_parameters()
        self.batch = spec.batch_size
        self._batcher = Batcher(self._classify)

    def concurrency(self, samples: int) -> int:
        return self.batch

    async def sample(
        self, messages: Sequence[Message], seeds: Sequence[int], *, logprobs: bool = False
    ) -> list[Reply]:
        return await self._batcher.submit([[message["content"] for message in messages]])

    def _classify(self, inputs: list[list[str]]) -> list[Reply]:
        start = time.perf_counter()
        rows = [self.weights.encode(texts) for texts in inputs]
        found = self.weights.logprobs(rows, self.batch)
        seconds = (time.perf_counter() - start) / len(rows)
        return [
            Reply(
                max(logprobs, key=logprobs.__getitem__),
                Usage(len(row.tokens), 0, seconds),
                "length" if row.cut else "stop",
                logprobs=[logprobs],
            )
            for row, logprobs in zip(rows, found, strict=True)
        ]
