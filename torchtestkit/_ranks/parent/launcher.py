"""The parent's side of the fork server: starts it on first use, and replaces it when it is lost."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterable
from pathlib import Path

from ... import _settings
from ..._base.errors import UsageError
from ..._processes import control, fork_safety
from ..._processes.channel import Channel, Listener, Message
from ..protocol.job import Job

START_SECONDS = 300.0
"""For importing torch and a test module, from a cold disk on a busy machine."""

_PRELOADABLE = frozenset(
    {"torch", "sympy", "mpmath", "networkx", "numpy", "coverage", *sys.stdlib_module_names}
)
_NOT_PRELOADABLE = ("torch.testing._", "__")  # These change global state at import.


class ServerLost(RuntimeError):
    __module__ = "torchtestkit"


class Server:
    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.inbox: list[Message] = []
        with contextlib.closing(Listener()) as listener:
            arguments: list[object] = [listener.port, listener.token]
            self._process = control.start_interpreter("server", arguments, os.environ, self._log)
            try:
                self.channel = self._accept(listener)
            except BaseException:
                self._end()
                raise

    def _accept(self, listener: Listener) -> Channel:
        deadline = time.monotonic() + START_SECONDS
        while self._is_alive() and time.monotonic() < deadline:
            if (channel := listener.accept(0.1)) is not None:
                if any(map(listener.knows, channel.receive(10) or ())):
                    return channel
                channel.close()
        raise self.lost("did not start")

    def _is_alive(self) -> bool:
        return self._process.poll() is None

    def answers(self) -> bool:
        """One that was killed a moment ago still looks alive."""
        try:
            return "ping" in self.ask(ping=True)
        except ServerLost:
            return False

    def ask(self, **order: object) -> Message:
        self.channel.send(**order)
        deadline = time.monotonic() + START_SECONDS
        while not self.inbox:
            if (left := deadline - time.monotonic()) <= 0:
                raise self.lost(f"took over {START_SECONDS:g} s to import the test module")
            if (messages := self.channel.receive(left)) is None:
                raise self.lost("ended while it was starting the ranks")
            self.inbox += messages
        return self.inbox.pop(0)

    def lost(self, how: str) -> ServerLost:
        self._log.seek(0)
        last_words = self._log.read()[-4000:].decode(errors="replace").strip()
        return ServerLost(f"The process that starts ranks {how}.\n{last_words}".strip())

    def close(self) -> None:
        self.channel.close()  # On which it ends its ranks and itself, unless it is busy.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._end()

    def _end(self) -> None:
        if self._is_alive():
            control.kill(self._process.pid)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
        control.kill_group(self._process.pid)
        self._log.close()


class Launcher:
    def __init__(self) -> None:
        self._owner = os.getpid()
        self._server: Server | None = None
        self._switches: dict[str, str] = {}
        self._hazards: dict[str, str] = {}
        self._announced: set[str] = set()
        self._preload: dict[str, None] | None = {}
        """What ranks have imported, in order. `None` once preloading has proved unsafe."""
        atexit.register(self.discard_server)

    def start(self, job: Job, folder: Path) -> tuple[Server, list[int]]:
        """Returns the server that will report the ranks' exits, and their process ids."""
        while True:  # Each refusal rules out its own cause, so this runs three times at most.
            fork = self._may_fork(job)
            switches = _torch_switches(job)
            if self._server is None or switches != self._switches or not self._server.answers():
                self.discard_server()
                self._server, self._switches = Server(), switches
            try:
                reply = self._server.ask(
                    folder=str(folder), fork=fork, preload=list(self._preload or ())
                )
            except BaseException:
                self.discard_server()
                raise
            if "pids" in reply:
                return self._server, reply["pids"]
            self.discard_server()
            if reply["refused"] == "preload":
                self._preload = None
            else:
                self._hazards[job.file] = reply["refused"]

    def learn(self, modules: Iterable[str]) -> None:
        """An optimizer's first step imports 800 modules. The server can do that once for all."""
        if self._preload is not None:
            self._preload.update(
                (name, None)
                for name in modules
                if name.partition(".")[0] in _PRELOADABLE and not name.startswith(_NOT_PRELOADABLE)
            )

    def discard_server(self) -> None:
        if self._server is not None and self._owner == os.getpid():
            self._server.close()
        self._server = None

    def _may_fork(self, job: Job) -> bool:
        method = _settings.current().start_method
        hazard = fork_safety.platform_hazard() or self._hazards.get(job.file)
        if method == "spawn" or hazard is None:
            return method != "spawn"
        if method == "fork":
            raise UsageError(f"TORCHTESTKIT_START_METHOD=fork, but {hazard}. Use auto or spawn.")
        if hazard not in self._announced:
            self._announced.add(hazard)
            text = f"torchtestkit starts ranks as fresh interpreters, which is slower: {hazard}."
            # Shown, not raised: a filter that makes warnings errors must not fail the test.
            warnings.showwarning(RuntimeWarning(text), RuntimeWarning, job.file, 1, line="")
        return False


def _torch_switches(job: Job) -> dict[str, str]:
    """torch reads many of its variables at import, so a server serves one set of them."""
    return {
        name: value
        for name, value in job.environ.items()
        if name.startswith(("TORCH", "PYTORCH_")) and not name.endswith("_CACHE_DIR")
    }


@functools.cache
def launcher_of(pid: int) -> Launcher:
    """One per process: a forked child must not talk to its parent's server."""
    return Launcher()
