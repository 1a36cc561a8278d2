"""Requests to the API server, with credentials as its own client library finds them."""

import asyncio
import contextlib
import os
import ssl
import time
from collections.abc import AsyncIterator

import aiohttp
import msgspec
import yaml
from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration
from yarl import URL

import muster
from muster.errors import BadInput

_TIMEOUT = aiohttp.ClientTimeout(total=60, sock_connect=10)
_LONGEST_WAIT_S = 10.0
_RELOAD_EVERY_S = 10.0  # At most.
_UNREADABLE = config.ConfigException, OSError, yaml.YAMLError, ValueError, TypeError, AttributeError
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
            self._loaded_at, found = time.monotonic(), Configuration()
            in_cluster = (
                not (self._kubeconfig or self._context) and "KUBERNETES_SERVICE_HOST" in os.environ
            )
            try:
                if in_cluster:
                    config.load_incluster_config(found)
                else:
                    await config.load_kube_config(self._kubeconfig, self._context, found, False)
                self._tls = _tls_of(found)
            except _UNREADABLE as error:
                file = self._kubeconfig or "~/.kube/config"
                source = "the pod's service account" if in_cluster else file
                cause = " ".join(str(error).split())[:200]
                raise BadInput(f"no credentials for Kubernetes in {source}: {cause}") from None
            token = found.api_key.get("BearerToken", "").strip()
            self._headers = {
                "User-Agent": f"muster/{muster.__version__}",
                "Content-Type": "application/json",
            }
            self._headers |= {"Authorization": token} if token else {}
            self.host = str(found.host).rstrip("/")
            self._proxy, self._name = found.proxy, found.tls_server_name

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
                async with self._session.request(
                    method,
                    URL(self.host + path, encoded=True),
                    data=data,
                    headers=self._headers | {"Content-Type": kind} if kind else self._headers,
                    ssl=self._tls,
                    server_hostname=self._name,
                    proxy=self._proxy,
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
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(
        connector=connector, cookie_jar=aiohttp.DummyCookieJar()
    ) as session:
        api = Api(session, kubeconfig, context)
        await api.load_credentials()
        yield api


def _tls_of(found: Configuration) -> ssl.SSLContext:
    tls = ssl.create_default_context(cafile=found.ssl_ca_cert)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Many clusters' authorities would fail it.
    if found.cert_file:
        tls.load_cert_chain(found.cert_file, found.key_file)
    if not found.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return tls


def _message_in(body: bytes) -> str:
    try:
        return msgspec.json.decode(body, type=Status).message
    except (msgspec.DecodeError, UnicodeDecodeError):
        return body.decode(errors="replace").strip()[:200]
