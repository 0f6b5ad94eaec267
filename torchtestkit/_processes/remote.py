"""Gives the runner its handles on the warm process, and on the servers that it starts."""

from __future__ import annotations

import contextlib
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import IO, Any

from .._base import descriptors
from . import control
from .channel import Channel, Listener, Message
from .starter import Order
from .surroundings import Surroundings

START_SECONDS = 300.0
"""This limit allows for importing torch and a test module from a cold disk on a busy machine."""


Start = Callable[[str, list[object], IO[bytes]], Any]
"""This takes a module, the arguments of its `main` and a file for output, and returns a process."""


class ServerLost(RuntimeError):
    """Says that the warm process or the server has died, or has not answered in time."""

    __module__ = "torchtestkit"


class Refused(Exception):
    """Says that a starter will not fork, because an import has made forking unsafe."""


class Remote(ABC):
    """Represents a `Starter` that runs in another process."""

    channel: Channel
    pid: int

    def __init__(self, output: IO[bytes]) -> None:
        self.exits: list[Message] = []
        """These messages about the exits of the starter's children have not been handled yet."""
        self.output = output
        self._is_busy = False
        self._unheard = 0
        """This many answers are on their way that nobody waits for."""

    @abstractmethod
    def has_exited(self, within: float) -> bool:
        """Waits up to `within` seconds for the process to exit, and returns whether it has."""

    def start(self, order: Order) -> Message:
        """Returns the starter's answer, with the new children's `pids`."""
        answer = self._ask(vars(order))
        if "refused" in answer:
            raise Refused(answer["refused"])
        return answer

    def tell(self, order: Order) -> None:
        """Sends an order without waiting for the answer, which is dropped."""
        self._is_busy, self._unheard = True, self._unheard + 1
        self.channel.send(**vars(order))

    def answers(self) -> bool:
        """Pings the process, because a process that was killed a moment ago still looks alive."""
        try:
            return "ping" in self._ask({"ping": True})
        except ServerLost:
            return False

    def lost(self, how: str) -> ServerLost:
        self.output.seek(0)
        last_words = self.output.read()[-4000:].decode(errors="replace").strip()
        return ServerLost(f"The process that starts ranks {how}.\n{last_words}".strip())

    def close(self) -> None:
        self.channel.close()  # The starter then ends its children and itself, unless it is busy.
        self._end(patience=0 if self._is_busy else 6)

    def _end(self, patience: float) -> None:
        if not self.has_exited(patience):
            control.kill(self.pid)
            self.has_exited(5)

    def _accept(self, listener: Listener) -> None:
        deadline = time.monotonic() + START_SECONDS
        try:
            while not self.has_exited(0) and time.monotonic() < deadline:
                if (channel := listener.accept(0.1)) is not None:
                    if any(map(listener.knows, channel.receive(10) or ())):
                        self.channel = channel
                        return
                    channel.close()
            raise self.lost("did not start")
        except BaseException:
            self._end(patience=0)
            raise

    def _ask(self, question: Message) -> Message:
        self._is_busy = True
        self.channel.send(**question)
        deadline = time.monotonic() + START_SECONDS
        while (left := deadline - time.monotonic()) > 0:
            if (messages := self.channel.receive(left)) is None:
                raise self.lost("ended while it was starting the ranks")
            self.exits += [message for message in messages if "exit_code" in message]
            for message in messages:
                if "exit_code" not in message and self._unheard:
                    self._unheard -= 1
                elif "exit_code" not in message:
                    self._is_busy = False
                    return message
        raise self.lost(f"took over {START_SECONDS:g} s to import the test module")


class WarmProcess(Remote):
    def __init__(self, surroundings: Surroundings, *, start: Start | None = None) -> None:
        """The process is a fresh interpreter, unless `start` has another way to make it."""
        descriptors.fill_standard_ones()
        super().__init__(tempfile.TemporaryFile())  # noqa: SIM115
        with contextlib.closing(Listener()) as listener:
            arguments: list[object] = [listener.port, listener.token]
            module = f"{__package__}.warm"
            started = start and start(module, arguments, self.output)
            self._process = started or control.start_interpreter(
                module, arguments, surroundings, self.output
            )
            self.pid = self._process.pid
            self._accept(listener)

    def has_exited(self, within: float) -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(within)
        return self._process.returncode is not None

    def _end(self, patience: float) -> None:
        super()._end(patience)
        control.kill_group(self.pid)
        self.output.close()


class ChildOfWarm(Remote):
    """Represents a starter that the warm process starts, by calling `main` in `module`."""

    def __init__(
        self,
        warm: WarmProcess,
        module: str,
        surroundings: Surroundings,
        *,
        fork: bool,
        preload: Sequence[str],
    ) -> None:
        super().__init__(warm.output)
        self._warm = warm
        with contextlib.closing(Listener()) as listener:
            self._name = listener.token
            child = {"name": self._name, "arguments": [listener.port, listener.token]}
            order = Order(module, [child], fork, list(preload), vars(surroundings))
            (self.pid,) = warm.start(order)["pids"]
            self._accept(listener)

    def has_exited(self, within: float) -> bool:
        deadline = time.monotonic() + within
        while not any(report["child"] == self._name for report in self._warm.exits):
            reports = self._warm.channel.receive(max(deadline - time.monotonic(), 0))
            if reports is None:  # The warm process is gone. Its child notices that, and ends.
                return True
            if not reports and time.monotonic() >= deadline:
                return False
            self._warm.exits += reports
        return True
