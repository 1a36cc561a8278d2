"""Requests to the API server."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

import aiohttp
import msgspec
from yarl import URL

import muster
from muster.errors import BadInput
from muster.kube.live import credentials

_TIMEOUT = aiohttp.ClientTimeout(total=60, sock_connect=10)
_LONGEST_WAIT_S = 10.0
_RELOAD_EVERY_S = 10.0  # At most.
_USER_AGENT = ("User-Agent", f"muster/{muster.__version__}")
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"


class ApiError(Exception):
    """A failed request. Status 0 means no answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_refusal(self) -> bool:
        """Whether the request surely did nothing. A timeout or a server's error proves nothing."""
        return 400 <= self.status < 500 and self.status not in (408, 499)


class Status(msgspec.Struct):
    code: int = 0
    message: str = ""


class Api:
    def __init__(
        self, session: aiohttp.ClientSession, kubeconfig: str | None, context: str | None
    ) -> None:
        self._session = session
        self._kubeconfig, self._context = kubeconfig, context
        self._loading = asyncio.Lock()
        self._loaded_at = float("-inf")
        self.host = ""

    async def load_credentials(self) -> None:
        """Reads the credentials, at first and after each 401, since they are rotated."""
        async with self._loading:
            if time.monotonic() - self._loaded_at < _RELOAD_EVERY_S:
                return
            self._loaded_at = time.monotonic()
            self._credentials = await credentials.load(self._kubeconfig, self._context)
            self.host = self._credentials.host

    @contextlib.asynccontextmanager
    async def twin(self) -> AsyncIterator["Api"]:
        """Another with the same credentials, for another thread's event loop."""
        async with _new_session() as session:
            twin = Api(session, self._kubeconfig, self._context)
            twin._credentials, twin.host = self._credentials, self.host
            yield twin

    async def call(
        self, method: str, path: str, body: object = None, kind: str | None = None
    ) -> bytes:
        async with self.open(method, path, body, kind) as response:
            return await response.read()

    @contextlib.asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        body: object = None,
        kind: str | None = None,
        timeout: aiohttp.ClientTimeout = _TIMEOUT,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Sends a request and yields its response. A 429 did nothing, so it is retried."""
        data = None if body is None else msgspec.json.encode(body)
        try:
            while True:
                found = self._credentials
                async with self._session.request(
                    method,
                    URL(self.host + path, encoded=True),
                    data=data,
                    headers=[
                        *found.headers,
                        _USER_AGENT,
                        ("Content-Type", kind or "application/json"),
                    ],
                    ssl=found.tls,
                    server_hostname=found.tls_server_name,
                    proxy=found.proxy,
                    timeout=timeout,
                    allow_redirects=False,
                ) as response:
                    if response.status < 300:
                        yield response
                        return
                    said, pause = await response.read(), response.headers.get("Retry-After", "")
                if response.status == 401:
                    with contextlib.suppress(BadInput):
                        await self.load_credentials()
                if response.status != 429:
                    raise ApiError(response.status, _message_in(said))
                pause_s = int(pause) if pause.isdecimal() else 1
                await asyncio.sleep(min(pause_s, _LONGEST_WAIT_S) or 0.1)
        except (aiohttp.ClientError, OSError) as error:
            raise ApiError(0, str(error) or "no answer") from None


@contextlib.asynccontextmanager
async def connect(kubeconfig: str | None, context: str | None) -> AsyncIterator[Api]:
    async with _new_session() as session:
        api = Api(session, kubeconfig, context)
        await api.load_credentials()
        yield api


def _new_session() -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0)
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())


def _message_in(body: bytes) -> str:
    try:
        return msgspec.json.decode(body, type=Status).message
    except (msgspec.DecodeError, UnicodeDecodeError):
        return body.decode(errors="replace").strip()[:200]
