"""A web service to put behind a proxy, and steady requests to send it."""

import sys
import threading
from collections import Counter
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path

from tests.support.cluster import PATIENCE_S, eventually
from tests.support.control_plane import free_port


def web_service(name="web", version="1", **keys):
    return {
        "name": name,
        "kind": "service",
        "command": [sys.executable, str(Path(__file__).with_name("web_server.py"))],
        "env": {"VERSION": version},
        "ports": ["http"],
        "health": {"http": "/", "timeout": "30s"},
        "resources": {"cpu": 0.01},
        "grace": "2m",
    } | keys


def connect(port):
    return closing(HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S))


def fetch(port, path="/", method="GET", body=None, headers=None):
    with connect(port) as connection:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.read().decode()


def until_served(port):
    def is_served():
        with suppress(OSError):
            return fetch(port)[0] == 200

    eventually(is_served)


def start_proxy(cluster, *arguments, **options):
    """Returns its port and its process, once a request gets through."""
    port = free_port()
    flags = ("--listen", f"127.0.0.1:{port}", "--log-file", cluster.work / f"proxy-{port}.log")
    process = cluster.start("proxy", *arguments, *flags, **options)
    until_served(port)
    return port, process


class Load(ExitStack):
    """POSTs, which nobody may send twice, with and without keep-alive. Any failure fails it."""

    def __init__(self, port):
        super().__init__()
        self.answers, self._failures = Counter(), []
        self._port, self._over = port, threading.Event()

    def __enter__(self):
        self.callback(self._check)
        for keeps_alive in (True, False):
            thread = threading.Thread(target=self._send, args=[keeps_alive])
            thread.start()
            self.callback(thread.join)
        self.callback(self._over.set)
        self.go_on()
        return self

    def go_on(self):
        enough = sum(self.answers.copy().values()) + 50
        eventually(lambda: self._failures or sum(self.answers.copy().values()) >= enough)

    def _send(self, keeps_alive):
        with connect(self._port) as connection:
            while not self._over.wait(0.005):
                try:
                    connection.request("POST", "/", b"question")
                    response = connection.getresponse()
                    answer = response.read().decode()
                    assert response.status == 200, answer
                    self.answers[answer] += 1
                except Exception as error:
                    self._failures.append(repr(error))
                    connection.close()
                if not keeps_alive:
                    connection.close()

    def _check(self):
        assert not self._failures
