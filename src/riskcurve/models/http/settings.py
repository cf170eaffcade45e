"""The keys that all models behind HTTP share, and the secrets that they name or hold."""

import os
import re
from typing import Annotated, Any, ClassVar

from pydantic import (
    AfterValidator,
    Field,
    PlainSerializer,
    field_serializer,
    field_validator,
)
from yarl import URL

from riskcurve.core.errors import InputError
from riskcurve.core.secrets import opaque_parts, sealed, secrets_in, shown_address
from riskcurve.core.specs import NEUTRAL, ModelSpec, digest
from riskcurve.models.http.blocks import BlockRules

#: Headers and query parameters with these names are refused unless their value is a placeholder.
_SECRET_NAME = re.compile(r"authorization|(^|[-_]|api)key$|(^|[-_])token$|secret|cookie", re.I)


def _variable_name(text: str) -> str:
    if not (text.isascii() and text.isidentifier()):
        raise ValueError('give the name of an environment variable, as in "OPENAI_API_KEY"')
    return text


def _address(text: str) -> str:
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or "{" in url.host:
        raise ValueError("give a full address, such as http://127.0.0.1:8000/v1")
    written = (name for name, value in url.query.items() if not _is_placeholder(value))
    if url.user or url.password or any(map(_SECRET_NAME.search, written)):
        raise ValueError("an address is stored, so it may hold no key: use api_key_env")
    return text


def _is_placeholder(value: str) -> bool:
    return bool(re.fullmatch(r"(\w+[ =])?\{\w+\}", value))


Variable = Annotated[str, AfterValidator(_variable_name)]
Address = Annotated[str, AfterValidator(_address), PlainSerializer(shown_address)]
HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
HeaderValue = Annotated[str, Field(pattern=r"^[ -~]*$")]


class RemoteSpec(ModelSpec):
    """The keys of every model behind HTTP."""

    #: The key that holds its address.
    address_key: ClassVar[str]

    api_key_env: Annotated[Variable | None, NEUTRAL] = None
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)
    header_env: Annotated[dict[HeaderName, Variable], NEUTRAL] = Field(default_factory=dict)
    body: Any = None
    blocked: Annotated[BlockRules, NEUTRAL] = Field(default_factory=list)
    split_reasoning: bool = True
    concurrency: Annotated[int, Field(ge=1, le=10_000), NEUTRAL] = 8
    requests_per_minute: Annotated[Annotated[float, Field(gt=0)] | None, NEUTRAL] = None
    timeout: Annotated[float, Field(gt=0), NEUTRAL] = 300.0
    retries: Annotated[int, Field(ge=0, le=100), NEUTRAL] = 6
    proxy: Annotated[Address | None, NEUTRAL] = None

    @property
    def address(self) -> str:
        return str(getattr(self, self.address_key))

    @field_validator("headers")
    @classmethod
    def _no_secret(cls, table: dict[str, str]) -> dict[str, str]:
        for name, value in table.items():
            if _SECRET_NAME.search(name) and not _is_placeholder(value):
                raise ValueError(f"{name} would put a key in the spec: use header_env")
        return table

    @field_serializer("headers")
    def _hashed(self, headers: dict[str, str]) -> dict[str, str]:
        # A header of any name may hold a secret, so only its hash is stored.
        return {name: digest(value) for name, value in headers.items()}

    @field_serializer("body")
    def _sealed(self, body: Any) -> Any:
        return sealed(body)

    def identity(self) -> dict[str, Any]:
        found = super().identity()
        hidden = {"headers": self._hashed(self.headers), "body": sealed(self.body)}
        return found | {key: value for key, value in hidden.items() if key in found}

    def check_ready(self) -> None:
        self.secrets()

    def secret_headers(self) -> dict[str, str]:
        """The headers whose values come from the environment."""
        found = {name: secret("header_env", source) for name, source in self.header_env.items()}
        if self.api_key_env:
            found["Authorization"] = f"Bearer {secret('api_key_env', self.api_key_env)}"
        return found

    def secrets(self) -> list[str]:
        """Every secret that it takes from the environment."""
        return [value.removeprefix("Bearer ") for value in self.secret_headers().values()]

    def written_secrets(self) -> list[str]:
        """What the spec itself holds that may be a key."""
        return [*self.headers.values(), *secrets_of_request(self.address, self.body)]


def secrets_of_request(address: str, body: Any) -> list[str]:
    """The parts of an address and a body that are stored only as hashes."""
    url = URL(address)
    return [*url.query.values(), *opaque_parts(url.path), *secrets_in(body)]


def secret(key: str, variable: str) -> str:
    """The value of the environment variable that a spec's key names."""
    value = os.environ.get(variable, "").strip()
    # What does not look like a variable's name may be a key pasted in its place.
    named = variable if variable.isupper() else "that it names"
    if not value:
        raise InputError(f"{key}: the environment variable {named} is not set.")
    if not (value.isascii() and value.isprintable()):
        raise InputError(f"{key}: the variable {named} holds characters that no header can.")
    return value
