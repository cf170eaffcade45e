"""A local sequence classifier, as a model whose reply is one label."""

import time
from collections.abc import Sequence

from riskcurve.core.protocols import Model
from riskcurve.core.records import Message, Reply, Usage
from riskcurve.models.local.batching import Batcher
from riskcurve.models.local.chat import TransformersSpec


class ClassifierModel(Model):
    """Its chat is one text or a pair. The reply's `logprobs` hold every label."""

    def __init__(self, spec: TransformersSpec) -> None:
        spec.check_ready()
        from riskcurve.models.local.loading import load_head

        super().__init__(spec)
        self.head = load_head(spec.source(), spec.revision, spec.device, spec.dtype)
        self.parameters = spec.parameters or self.head.model.num_parameters()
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
        rows = [self.head.encode(texts) for texts in inputs]
        found = self.head.logprobs(rows, self.batch)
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
