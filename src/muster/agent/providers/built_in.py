"""A provider that is part of the agent. It has a thread to itself, since drivers and disks hang."""

import asyncio
import contextlib
import threading
from abc import ABC, abstractmethod
from functools import partial
from queue import SimpleQueue

from muster.agent.providers.supervisor import Fault
from muster.errors import MusterError
from muster.model.wire import providers as wire

_Answers = asyncio.Queue[wire.FromProvider | Exception]


class BuiltIn(ABC):
    """A provider's logic. A method raises Fault or OSError if its resources are in doubt."""

    name: str
    kinds: tuple[str, ...] = ()

    def start(self) -> wire.Subscribe:
        return wire.Subscribe(wire.PROTOCOL, self.name, self.kinds)

    @abstractmethod
    def handle(self, message: wire.ToProvider) -> wire.State: ...


class InThread:
    built_in = True

    def __init__(self, provider: BuiltIn) -> None:
        self.name = provider.name
        self._provider = provider
        self._requests: SimpleQueue[tuple[wire.ToProvider | None, _Answers]] = SimpleQueue()
        self._answers = _Answers()
        work = partial(self._work, asyncio.get_running_loop())
        threading.Thread(target=work, name=provider.name, daemon=True).start()

    async def open(self) -> None:
        self._requests.put((None, self._answers))
        self.send(wire.Poll(0))

    def send(self, message: wire.ToProvider) -> None:
        self._requests.put((message, self._answers))

    async def receive(self) -> wire.FromProvider:
        answer = await self._answers.get()
        if isinstance(answer, OSError):
            raise Fault(f"{answer.filename or self.name}: {answer.strerror}")
        if isinstance(answer, MusterError):
            raise Fault(answer.message)
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def close(self) -> None:
        self._answers = _Answers()

    def _work(self, loop: asyncio.AbstractEventLoop) -> None:
        failed = None
        while True:
            message, answers = self._requests.get()
            if answers is not self._answers or answers is failed:
                continue
            answer: wire.FromProvider | Exception
            try:
                answer = self._provider.handle(message) if message else self._provider.start()
            except Exception as error:
                answer, failed = error, answers
            with contextlib.suppress(RuntimeError):  # The agent is exiting.
                loop.call_soon_threadsafe(answers.put_nowait, answer)
