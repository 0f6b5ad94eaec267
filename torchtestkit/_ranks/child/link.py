"""A rank's line to its supervisor, which answers whatever the test is doing."""

from __future__ import annotations

import _thread
import queue
import threading
from os import getpid  # Bound now: a test may mock it.

from ..._processes import control
from ..._processes.channel import Channel
from . import progress


class Link:
    def __init__(self, channel: Channel) -> None:
        self.finished = False
        self.released = threading.Event()
        self.typed: queue.SimpleQueue[str] = queue.SimpleQueue()
        """Lines for the debugger."""
        self._channel = channel
        self._pid, self._test_thread = getpid(), threading.get_ident()
        self._sending = threading.RLock()
        _thread.start_new_thread(self._listen, ())  # Unknown to `threading`, and so to the test.

    @property
    def is_ours(self) -> bool:
        """False in a child that the test forked."""
        return getpid() == self._pid

    def send(self, **message: object) -> None:
        if self.is_ours:
            with self._sending:
                self._channel.send(**message)

    def _listen(self) -> None:
        while (orders := self._channel.receive(timeout=None)) is not None:
            for order in orders:
                if "release" in order:
                    self.released.set()
                    return
                if "typed" in order:
                    self.typed.put(order["typed"])
                else:
                    finished = self.finished  # Read first: no collective is issued after it.
                    taken = progress.take(self._test_thread)
                    self.send(progress=taken and {**taken, "finished": finished})
        control.kill(self._pid)  # The supervisor is gone.
