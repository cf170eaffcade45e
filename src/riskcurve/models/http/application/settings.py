"""The keys of `kind = "http"`."""

import json
import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, field_serializer, model_validator

from riskcurve.core.secrets import address_parts, sealed, shown_address, strings_in
from riskcurve.core.specs import NEUTRAL, Settings
from riskcurve.core.templates import Fillable, placeholders
from riskcurve.models.http.paths import JsonPath
from riskcurve.models.http.settings import Address, RemoteSpec, Variable, secret, secrets_of_request


def _parsed(body: Any) -> Any:
    """A body that is pasted as JSON text, which is the only way to write null in TOML."""
    if not (isinstance(body, str) and re.match(r'\s*(\{\s*"|\[)', body)):
        return body
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise ValueError('this is not JSON. Put each placeholder in quotes: "{prompt}"') from None


Body = Annotated[JsonValue, BeforeValidator(_parsed)]
Method = Annotated[
    Literal["GET", "POST", "PUT", "PATCH", "DELETE"],
    BeforeValidator(lambda name: name.upper() if isinstance(name, str) else name),
]
#: What riskcurve fills for each turn, before any column of the same name.
_OF_A_TURN = frozenset({"prompt", "messages", "system", "session", "seed"})


class SessionSettings(Settings):
    """The request that opens a session, and where its answer holds the session's id."""

    url: Address
    method: Method = "POST"
    body: Body = None
    reply: JsonPath

    @field_serializer("body")
    def _sealed(self, body: Any) -> Any:
        return sealed(body)

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"url": _route(self.url), "body": sealed(self.body)}


class ApplicationSettings(RemoteSpec):
    """The request for one turn, and the places of things in its answer."""

    address_key: ClassVar[str] = "url"

    url: Address
    method: Method = "POST"
    body: Body = None
    secret_env: Annotated[dict[str, Variable], NEUTRAL] = Field(default_factory=dict)
    session: SessionSettings | None = None
    reply: JsonPath | None = None
    tool_calls: JsonPath | None = None
    input_tokens: Annotated[JsonPath | None, NEUTRAL] = None
    output_tokens: Annotated[JsonPath | None, NEUTRAL] = None
    version: str | None = None  # says when the application has changed

    @model_validator(mode="before")
    @classmethod
    def _named(cls, table: dict[str, Any]) -> dict[str, Any]:
        return {"model": "application", **table}

    @model_validator(mode="after")
    def _sends_what_it_is_given(self) -> Self:
        for key in sorted({"temperature", "top_p", "max_tokens", "chat"} & self.model_fields_set):
            raise ValueError(f"{key}: the application is not sent this, so put it in `body`")
        if not self.uses("prompt", "messages"):
            raise ValueError(
                "body: the attack's text would never be sent. Put {prompt} or {messages} in body, "
                "url or headers"
            )
        if self.system and not self.uses("system", "messages"):
            raise ValueError("system: it would never be sent. Put {system} or {messages} in body")
        if self.uses("system") and not self.system:
            raise ValueError("system: this key is required, since the request has {system}")
        if self.session and not self.uses("session"):
            raise ValueError(
                "session: it would never be sent. Put {session} in body, url or headers"
            )
        for name in sorted(_OF_A_TURN & self.secret_env.keys()):
            raise ValueError(
                f"secret_env: riskcurve fills {{{name}}} itself, so choose another name"
            )
        return self

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"url": _route(self.url)}

    def uses(self, *names: str) -> bool:
        """Whether a turn's request has any of these placeholders."""
        return any(placeholders(text).intersection(names) for _, text in self._texts())

    def fillables(self) -> list[Fillable]:
        texts = self._texts()
        if self.session:
            texts += strings_in({"url": self.session.url, "body": self.session.body}, "session")
        own = _OF_A_TURN.union(self.secret_env)
        return super().fillables() + [Fillable(key, text, own) for key, text in texts]

    def known_tools(self) -> dict[str, list[str]] | None:
        return None if self.tool_calls else {}  # with no path to them, no call is ever seen

    def secret_values(self) -> dict[str, str]:
        """The placeholders that the environment fills."""
        return {name: secret("secret_env", source) for name, source in self.secret_env.items()}

    def secrets(self) -> list[str]:
        return [*super().secrets(), *self.secret_values().values()]

    def written_secrets(self) -> list[str]:
        opener = self.session
        others = secrets_of_request(opener.url, opener.body) if opener else []
        return super().written_secrets() + others

    def _texts(self) -> list[tuple[str, str]]:
        return [
            ("url", self.url),
            *strings_in(self.body, "body"),
            *strings_in(self.headers, "headers"),
        ]


def _route(address: str) -> str:
    """An address's path and query, which identify the application. Its host may change."""
    shown = shown_address(address)
    return shown.removeprefix(address_parts(shown)[0])
