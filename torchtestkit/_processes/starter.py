"""Runs the loop of a process that starts children on order, reports their exits, and ends them.

The standard library's fork server will not do: it is shared with user code, hands its children a
stale environment, and ignores a failed preload.
"""

from __future__ import annotations

import contextlib
import gc
import os
import select
import signal
import socket
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from . import control, exit_handlers, huge_pages
from .channel import Channel, Message
from .spares import Spares
from .surroundings import Surroundings

# A starter looks this often for a dead parent and, without SIGCHLD, for children that ended.
_PATIENCE = 1.0 if hasattr(signal, "SIGCHLD") else 0.02


@dataclass(frozen=True)
class Order:
    """Asks a starter for some children. Every field survives a trip through JSON."""

    module: str
    """Each child runs the `main` function of this module."""
    children: list[dict[str, Any]]
    """Each child has a `name`, the `arguments` of `main`, and perhaps a file for early `output`."""
    fork: bool
    preload: list[str]
    """These libraries are imported before a fork, so that no child has to import them."""
    surroundings: dict[str, Any]


@dataclass
class _Child:
    pid: int
    fresh: subprocess.Popen[bytes] | None = None

    def poll(self) -> int | None:
        if self.fresh is not None:
            return self.fresh.poll()
        pid, status = os.waitpid(self.pid, os.WNOHANG)
        return os.waitstatus_to_exitcode(status) if pid else None


class Starter:
    """Serves the runner over a channel, until the runner or this process's parent is gone.

    The answer to an order has the children's `pids`, or says that the order was `refused`. Later,
    a message with `child` and `exit_code` reports each exit.
    """

    grace = 0.0
    """The children get this many seconds to end by themselves, once the runner has gone."""

    def __init__(self, port: int, token: str) -> None:
        self._parent = os.getppid()
        self._channel = Channel.connect(port, token, "starter")
        self._children: dict[object, _Child] = {}
        self._spares, self._forks = Spares(), 0
        self._started_by_imports: set[int] = set()
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)

    def prepare(self, order: Order) -> Message:
        """Gets ready for an order, and returns the first fields of the answer.

        The field `refused` turns the order down. The field `unchanged` says that this process is
        as it was for the last order, so the spares that were forked since then may be used.
        """
        return {}

    def serve(self) -> NoReturn:
        try:
            control.adopt_orphans()
            while os.getppid() == self._parent and self._take_orders():
                self._report_exits()
        except BaseException:
            traceback.print_exc()
        try:
            self._end_children()
            exit_handlers.run()  # The handlers remove what was made at import.
            control.end_children(spared=set())
        finally:
            control.kill_group(os.getpid())  # This also kills whatever an import started.
            os._exit(0)

    def _take_orders(self) -> bool:
        """Returns whether the runner is still there."""
        sources: list[Channel | socket.socket] = [self._channel, self._woken]
        if self._woken in select.select(sources, [], [], _PATIENCE)[0]:
            self._woken.recv(4096)
        messages = self._channel.receive()
        for message in messages or ():
            if "ping" in message:
                self._channel.send(**message)
                continue
            self._channel.send(**(answer := self._start(order := Order(**message))))
            if "unchanged" in answer:  # The next order is likely to be the same again.
                self._spares.fill(len(order.children), partial(self._fork, order.module))
        return messages is not None

    def _start(self, order: Order) -> Message:
        answer = self.prepare(order)
        if "unchanged" not in answer:
            self._spares.discard()
        if hasattr(signal, "SIGCHLD"):  # An import may have taken the signal over.
            signal.signal(signal.SIGCHLD, lambda *_: None)
            signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        if "refused" in answer:
            return answer
        if not self._children:
            self._started_by_imports = control.own_children() - self._spares.pids
        start = self._forked if order.fork else self._spawn
        started = {child["name"]: start(order, child) for child in order.children}
        self._children |= started
        return answer | {"pids": [child.pid for child in started.values()]}

    def _forked(self, order: Order, child: Message) -> _Child:
        arguments = child["arguments"]
        return _Child(self._spares.use(arguments) or self._fork(order.module, lambda: arguments))

    def _fork(self, module: str, arguments: Callable[[], list[Any]]) -> int:
        sys.stdout.flush()
        sys.stderr.flush()
        self._forks += 1
        if self._forks == huge_pages.WORTHWHILE_AFTER:
            huge_pages.collapse()
        gc.freeze()  # A collection in the child would copy every page that holds an object.

        def prepare() -> list[Any]:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for inherited in (self._channel, self._woken, self._waker):
                inherited.close()
            self._spares.forget()
            exit_handlers.forget_inherited()
            return arguments()

        return control.start_fork(module, prepare)

    def _spawn(self, order: Order, child: Message) -> _Child:
        with open(child["output"], "ab") if "output" in child else contextlib.nullcontext() as file:
            surroundings = Surroundings(**order.surroundings)
            fresh = control.start_interpreter(order.module, child["arguments"], surroundings, file)
        return _Child(fresh.pid, fresh)

    def _report_exits(self) -> None:
        for name, child in list(self._children.items()):
            if (code := child.poll()) is not None:
                control.end_descendants_of(self._children.pop(name).pid)
                if not self._children:
                    control.end_children(spared=self._started_by_imports | self._spares.pids)
                self._channel.send(child=name, exit_code=code)

    def _end_children(self) -> None:
        self._spares.discard()
        deadline = time.monotonic() + self.grace
        while self._children and time.monotonic() < deadline:
            time.sleep(0.005)
            self._report_exits()
        for child in self._children.values():
            control.kill_alone(child.pid)
            control.end_descendants_of(child.pid)
        control.end_children_for_good(spared=self._started_by_imports)
