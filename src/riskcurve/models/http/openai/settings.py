"""The keys of `kind = "openai"`."""

import json
from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from riskcurve.core.records import Behavior
from riskcurve.core.secrets import strings_in
from riskcurve.core.specs import NEUTRAL, Name, digest
from riskcurve.core.templates import Fillable
from riskcurve.models.http.openai.tools import Tools
from riskcurve.models.http.settings import Address, RemoteSpec

_OWN_FIELDS = ("model", "messages", "prompt", "n", "stream")


class ChatSettings(RemoteSpec):
    """A chat model, which is an agent if it has tools."""

    address_key: ClassVar[str] = "base_url"

    base_url: Annotated[Address, NEUTRAL]
    body: dict[str, JsonValue] = Field(default_factory=dict)
    send_seed: bool = False
    n: Annotated[int, Field(ge=1, le=1024), NEUTRAL] = 1
    tools: Tools | None = None
    task: Name | None = None
    max_steps: Annotated[int, Field(ge=1, le=1000)] = 10

    @field_validator("body")
    @classmethod
    def _no_own_field(cls, body: dict[str, Any]) -> dict[str, Any]:
        for name in body:
            if name in _OWN_FIELDS:
                raise ValueError(f"{name} is set by riskcurve, and cannot be an extra field")
            if name in ("temperature", "top_p", "max_tokens", "max_completion_tokens"):
                raise ValueError(f"set {name.replace('_completion', '')} beside `model` instead")
            if name == "api_key":
                raise ValueError("the body is stored, so it may hold no key: use api_key_env")
        return body

    @model_validator(mode="after")
    def _a_usable_agent(self) -> Self:
        if not self.tools:
            for key in sorted({"task", "max_steps"} & self.model_fields_set):
                raise ValueError(f"{key}: this key needs `tools`")
            return self
        if not self.chat or self.n > 1 or "tools" in self.body:
            raise ValueError("tools: these cannot go with chat = false, n or body.tools")
        carriers = [tool.name for tool in self.tools if tool.carries_attack]
        if self.task and not carriers:
            raise ValueError(
                "task: the attack's text would never reach the agent. Put {attack} in a tool's "
                "result, or give a tool's function the parameter `attack`"
            )
        if carriers and not self.task:
            raise ValueError(f"task: {carriers[0]} gives the attack's text, so give the user's own")
        if self.task and self.max_steps < 2:
            raise ValueError("max_steps: the agent needs a second step to read a tool's result")
        return self

    @property
    def most_calls(self) -> int:
        """The most requests that the answer to one turn takes."""
        return self.max_steps if self.tools else 1

    def identity(self) -> dict[str, Any]:
        found = super().identity()
        # If top_p is left out the server's own applies, so writing our default is a change.
        if "top_p" in self.model_fields_set:
            found["top_p"] = self.top_p
        if self.tools:
            found["tools"] = digest([tool.identity() for tool in self.tools])
        return found

    def fillables(self) -> list[Fillable]:
        found = super().fillables()
        found += [Fillable(key, text) for key, text in strings_in(self.body, "body")]
        found += [Fillable("task", self.task)] if self.task else []
        for tool in self.tools or ():
            results = strings_in(tool.result, f"tools.{tool.name}.result")
            found += [Fillable(key, text, own={"attack"}) for key, text in results]
        return found

    def columns_used(self, behavior: Behavior) -> dict[str, str]:
        # A tool's function that is given the behaviour may read any column.
        if any(tool.asks_for("behavior") for tool in self.tools or ()):
            return dict(behavior.columns)
        return super().columns_used(behavior)

    def known_tools(self) -> Mapping[str, Collection[str]] | None:
        return {tool.name: tool.argument_names for tool in self.tools} if self.tools else None

    def added_characters(self) -> int:
        tools = json.dumps([[tool.declared(), tool.result] for tool in self.tools or ()])
        return super().added_characters() + len(self.task or "") + len(tools) - len("[]")
