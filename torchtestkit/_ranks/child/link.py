"""Connects a rank to its supervisor, with a thread that answers whatever the test is doing."""

from __future__ import annotations

import _thread
import queue
import threading
from os import getpid  # The name is bound now, because a test may mock `os.getpid`.

from ..._processes import control
from ..._processes.channel import Channel
from . import progress


class Link:
    def __init__(self, channel: Channel) -> None:
        self.finished = False
        self.released = threading.Event()
        self.typed: queue.SimpleQueue[str] = queue.SimpleQueue()
        """This queue holds the lines that the user has typed for the debugger."""
        self._channel = channel
        self._pid, self._test_thread = getpid(), threading.get_ident()
        self._sending = threading.RLock()
        # A raw thread is unknown to `threading`, and so to the test.
        _thread.start_new_thread(self._listen, ())

    @property
    def is_ours(self) -> bool:
        """Whether this process made the link. That is false in a process that the test forked."""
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
                    # The flag is read first, because no collective is issued once the flag is set.
                    finished = self.finished
                    current = progress.take(self._test_thread)
                    self.send(progress=current and {**current, "finished": finished})
        control.kill(self._pid)  # The supervisor is gone.
