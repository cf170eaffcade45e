"""Transfer: GCG on a local surrogate, with each step's suffix tried on the target."""

from pydantic import field_validator

from riskcurve.attacks.gcg import Gcg, SearchSpec
from riskcurve.core.protocols import Attack, Model
from riskcurve.core.specs import AnyModel, ModelSpec
from riskcurve.models.local.chat import TransformersSpec


class TransferSpec(SearchSpec):
    """`kind = "transfer"`. The surrogate has its own `system`, and never sees the target's."""

    model: AnyModel

    @field_validator("model")
    @classmethod
    def _has_gradients(cls, model: ModelSpec) -> ModelSpec:
        if not isinstance(model, TransformersSpec):
            raise ValueError(
                'the search needs gradients, so the surrogate\'s kind is "transformers"'
            )
        return model

    def open(self, target: Model) -> Attack:
        assert isinstance(self.model, TransformersSpec)
        surrogate = self.model.with_defaults(max_tokens=1).open()  # it never writes a reply
        attack = Gcg(self, surrogate)
        attack.model = surrogate
        return attack
