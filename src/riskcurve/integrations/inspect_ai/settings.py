"""The keys of `kind = "inspect"`. They can be checked without Inspect."""

from typing import Annotated, Any, Self

from pydantic import Field, JsonValue, field_serializer, field_validator, model_validator

from riskcurve.core.secrets import sealed
from riskcurve.core.specs import NEUTRAL, ModelSpec
from riskcurve.models.http.blocks import BlockRules
from riskcurve.models.http.settings import Address, Variable, secret

_REPEATS = "attempts would repeat each other"
#: Inspect's settings that a spec may not give, each with the reason.
_REFUSED = {
    **{key: f"set {key} beside `model`" for key in ("temperature", "top_p", "max_tokens")},
    "base_url": "set base_url beside `model`",
    "system_message": "set system beside `model`",
    "api_key": "a spec is stored, so it may hold no key: use api_key_env",
    "max_retries": "set retries beside `model`, so that lost tries are counted",
    "max_connections": "set concurrency beside `model`",
    **dict.fromkeys(("timeout", "attempt_timeout"), "set timeout beside `model`"),
    **dict.fromkeys(("cache", "seed"), _REPEATS),
    **dict.fromkeys(("num_choices", "best_of"), "each request must give one reply"),
    "fallback_models": "another model's replies would be counted as this one's",
    "batch": "a provider's batches are not supported",
    **dict.fromkeys(("stream", "streaming"), "Inspect drops the text before a break in a stream"),
}


class InspectSettings(ModelSpec):
    """A model of any provider that Inspect has, named as in `anthropic/MODEL`."""

    base_url: Annotated[Address | None, NEUTRAL] = None
    api_key_env: Annotated[Variable | None, NEUTRAL] = None
    config: dict[str, JsonValue] = Field(default_factory=dict)
    args: dict[str, JsonValue] = Field(default_factory=dict)
    blocked: Annotated[BlockRules, NEUTRAL] = Field(default_factory=list)
    split_reasoning: bool = True
    concurrency: Annotated[int, Field(ge=1, le=10_000), NEUTRAL] = 8
    timeout: Annotated[float, Field(gt=0), NEUTRAL] = 300.0
    retries: Annotated[int, Field(ge=0, le=100), NEUTRAL] = 6

    @field_validator("model")
    @classmethod
    def _with_provider(cls, model: str) -> str:
        if not all(model.partition("/")):
            raise ValueError('name its provider first, as in "anthropic/MODEL"')
        return model

    @field_validator("config", "args")
    @classmethod
    def _leaves_the_count_alone(cls, table: dict[str, Any]) -> dict[str, Any]:
        for key in sorted(table.keys() & _REFUSED.keys()):
            if table[key] is not False:
                raise ValueError(f"{key} cannot be given here: {_REFUSED[key]}")
        return table

    @model_validator(mode="after")
    def _is_a_chat(self) -> Self:
        if not self.chat:
            raise ValueError("chat: Inspect's providers take chats only")
        return self

    @field_serializer("config", "args")
    def _sealed(self, table: dict[str, Any]) -> Any:
        return sealed(table)

    def identity(self) -> dict[str, Any]:
        found = super().identity()
        # Left out, top_p is the provider's own, which need not be our default.
        if "top_p" in self.model_fields_set:
            found["top_p"] = self.top_p
        return found | {key: sealed(found[key]) for key in ("config", "args") if key in found}

    def api_key(self) -> str | None:
        """None leaves the provider to read its usual variable."""
        return self.api_key_env and secret("api_key_env", self.api_key_env)
