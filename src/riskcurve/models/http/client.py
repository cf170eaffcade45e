"""Posting JSON to one address: bounded, paced and retried."""

import json
import random
import time
from asyncio import Lock, Semaphore, sleep
from collections.abc import Callable, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.parse import quote

import aiohttp
from yarl import URL

from riskcurve.core.protocols import AttemptError, UnreachableError

T = TypeVar("T")

_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 30.0
#: A server that asks for more patience than this is better tried in a later run.
_LONGEST_RETRY_AFTER = 600.0
#: An address that has never answered is more likely wrong than busy.
_TRIES_TO_CONNECT = 3
_CONNECT_SECONDS = 20.0
_TRANSIENT = (408, 409, 425, 429)
_QUOTED_CHARACTERS = 300


class StatusError(Exception):
    """The server refused the request in a way that trying again will not mend."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(f"HTTP {status}: {detail[:_QUOTED_CHARACTERS]}")
        self.status = status
        self.detail = detail


class Endpoint:
    """One URL. Redirects are not followed, so a key goes to no host but the one named."""

    def __init__(
        self,
        url: URL,
        *,
        headers: Mapping[str, str],
        secrets: list[str],
        concurrency: int,
        requests_per_minute: float | None,
        timeout: float,
        retries: int,
        proxy: str | None,
    ) -> None:
        self.url = url
        #: Once set, it is raised in place of sending what still waits for its turn.
        self.refusal: Exception | None = None
        self._answered = False
        self._headers = {"Content-Type": "application/json", **headers}
        # A server may quote a key inside JSON or an address.
        forms = [(key, key.replace("/", "\\/"), quote(key, safe="")) for key in secrets]
        self._secrets = list(dict.fromkeys(form for each in forms for form in each))
        self._slots = Semaphore(concurrency)
        self._gap = 60 / requests_per_minute if requests_per_minute else 0.0
        self._next_start = 0.0
        self._turn = Lock()
        self._timeout = timeout
        self._retries = retries
        self._proxy = proxy
        self._session: aiohttp.ClientSession | None = None

    async def post(self, body: Any, parse: Callable[[Any, float], T]) -> T:
        """`parse(answer, seconds)` of the first good answer. One that it cannot read is retried."""
        data = json.dumps(body).encode()
        # The slot is held through pauses, so a struggling server gets fewer requests.
        async with self._slots:
            for tried in range(1, self._retries + 2):
                if self._gap:
                    await self._wait_for_turn()
                if self.refusal:
                    raise self.refusal
                asked = 0.0
                started = time.perf_counter()
                try:
                    status, raw, asked = await self._exchange(data)
                except (aiohttp.ClientError, TimeoutError) as error:
                    fault = self._transport_fault(error, tried)
                else:
                    if status == 200:
                        try:
                            return parse(json.loads(raw), time.perf_counter() - started)
                        except (ValueError, LookupError, TypeError, AttributeError):
                            fault = self._unreadable(raw)
                    else:
                        fault = self._status_fault(status, raw)
                if asked > _LONGEST_RETRY_AFTER:
                    raise AttemptError(f"{fault} (the server asks for a wait of {asked:.0f} s)")
                if tried <= self._retries:
                    await sleep(max(asked, _backoff(tried)))
        raise AttemptError(fault)

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def redacted(self, text: str, shortest: int = 1) -> str:
        """The text without the secrets that have at least this length."""
        for secret in self._secrets:
            if len(secret) >= shortest:
                text = text.replace(secret, "[key]")
        return text

    async def _exchange(self, data: bytes) -> tuple[int, bytes, float]:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                headers=self._headers,
                timeout=aiohttp.ClientTimeout(total=self._timeout, sock_connect=_CONNECT_SECONDS),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        post = self._session.post(self.url, data=data, allow_redirects=False, proxy=self._proxy)
        async with post as response:
            self._answered = True
            status = response.status
            asked = 0.0 if status == 200 else retry_after(response.headers.get("Retry-After"))
            return status, await response.read(), asked

    async def _wait_for_turn(self) -> None:
        async with self._turn:
            now = time.monotonic()
            start = max(now, self._next_start)
            self._next_start = start + self._gap
            if not self.refusal:
                await sleep(start - now)

    def _transport_fault(self, error: Exception, tried: int) -> str:
        unconnected = isinstance(
            error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError
        )
        if isinstance(error, TimeoutError) and not unconnected:
            return f"no answer within {self._timeout:g} s"
        fault = self.redacted(f"{type(error).__name__}: {error}")[:_QUOTED_CHARACTERS]
        if (
            unconnected
            and not self._answered
            and tried >= min(_TRIES_TO_CONNECT, self._retries + 1)
        ):
            raise UnreachableError(
                f"nothing answers at {self.url.origin()}: start the server or correct base_url "
                f"({fault})"
            )
        return fault

    def _unreadable(self, raw: bytes) -> str:
        """Some servers report an error under status 200. Anything else may hold a reply."""
        try:
            said = json.dumps(json.loads(raw)["error"])
        except (ValueError, LookupError, TypeError):
            return "the answer was cut short, or is not a completion"
        return f"the answer is an error: {self.redacted(said)[:_QUOTED_CHARACTERS]}"

    def _status_fault(self, status: int, raw: bytes) -> str:
        error = StatusError(status, " ".join(self.redacted(raw.decode(errors="replace")).split()))
        # OpenAI reports an empty account as a 429, which no wait will cure.
        if (status < 500 and status not in _TRANSIENT) or "insufficient_quota" in error.detail:
            raise error
        return str(error)


def retry_after(header: str | None) -> float:
    """The seconds that a Retry-After header asks for, as a number or as a date."""
    if not header:
        return 0.0
    try:
        return max(0.0, float(header))
    except ValueError:
        pass
    try:
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    except ValueError:
        return 0.0


def _backoff(tried: int) -> float:
    return min(_LONGEST_PAUSE, _FIRST_PAUSE * 2.0 ** (tried - 1)) * random.uniform(0.5, 1)
