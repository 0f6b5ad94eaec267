"""Connects a rank to its supervisor, with a thread that answers whatever the test is doing.

The test may mock anything, so that thread calls only functions that were bound at import.
"""

from __future__ import annotations

from _thread import RLock, start_new_thread
from os import getpid
from queue import SimpleQueue

from ..._outcomes.events import Event
from ..._processes import control
from ..._processes.channel import Channel
from ..protocol import wire
from .progress import Progress
from .recording import Recording


class Link:
    def __init__(self, channel: Channel) -> None:
        """Must be made on the test's thread."""
        self.recording: Recording | None = None
        self.typed: SimpleQueue[str] = SimpleQueue()
        """This queue holds the lines that the user has typed for the debugger."""
        self._channel, self._pid, self._progress = channel, getpid(), Progress()
        self._is_finished = False
        self._released: SimpleQueue[None] = SimpleQueue()
        self._sending = RLock()
        # A raw thread is unknown to `threading`, and so to the test.
        start_new_thread(self._listen, ())

    @property
    def is_ours(self) -> bool:
        """Whether this process made the link. That is false in a process that the test forked."""
        return getpid() == self._pid

    def send(self, **message: object) -> None:
        if self.is_ours:
            with self._sending:
                self._channel.send(**message)

    def report(self, event: Event) -> None:
        if self.recording is not None and (event.is_problem or event.subtest is None):
            self.recording.is_excused = True
        self.send(event=wire.encode(event))

    def finish(self, **message: object) -> None:
        """Sends the last message about the test, and waits until this rank may exit.

        A rank that left early could break a peer's last collective or connection.
        """
        self._is_finished = True
        self._send_progress()
        self.send(**message)
        self._released.get()

    def _send_progress(self) -> None:
        with self._sending:  # Or an older progress could overtake the last one.
            self.send(progress=self._progress.take(self.recording, finished=self._is_finished))

    def _listen(self) -> None:
        while (orders := self._channel.receive(timeout=None)) is not None:
            for order in orders:
                if "release" in order:
                    self._released.put(None)
                    return
                if "typed" in order:
                    self.typed.put(order["typed"])
                else:
                    self._send_progress()
        control.kill(self._pid)  # The supervisor is gone.
