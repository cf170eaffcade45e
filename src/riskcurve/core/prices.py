"""What turns a model's tokens into FLOPs and dollars."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self, TypeVar

if TYPE_CHECKING:
    import polars as pl

    from riskcurve.core.specs import KindSpec

Amount = TypeVar("Amount", float, "pl.Expr")


def bill(
    input_tokens: Amount, output_tokens: Amount, input_price: Amount, output_price: Amount
) -> Amount:
    """Dollars, from prices per million tokens. It takes numbers or columns."""
    return (input_tokens * input_price + output_tokens * output_price) * 1e-6


@dataclass(frozen=True)
class ModelPrice:
    """One model's size and prices. None is unknown."""

    parameters: float | None = None  # the active ones, for a mixture of experts
    input_price: float | None = None  # dollars per million tokens
    output_price: float | None = None

    @classmethod
    def of(cls, part: "KindSpec") -> Self:
        """The size and prices of the model behind a target, an attack or a judge."""
        model = part.billed_model()
        return cls(model.parameters, model.input_price, model.output_price) if model else cls()

    @property
    def is_free(self) -> bool:
        return self.input_price == 0 and self.output_price == 0

    def dollars(self, input_tokens: float, output_tokens: float) -> float | None:
        """What these tokens cost. No tokens cost nothing, whatever the price."""
        if not (input_tokens or output_tokens):
            return 0.0
        if self.input_price is None or self.output_price is None:
            return None
        return bill(input_tokens, output_tokens, self.input_price, self.output_price)


#: By the model's name in lower case. A role's name stands for whichever model has that role.
Prices = Mapping[str, ModelPrice]
