"""Watches the ranks of one test until all are gone. Every wait here has a deadline."""

from __future__ import annotations

import math
import selectors
import time
from collections.abc import Callable
from typing import Any

from .._report.events import Kind
from . import processes
from .channel import Channel, Listener, Message
from .diagnosis import RankLog
from .launcher import START_SECONDS, Server
from .output import Relay

_GRACE = 3.0  # After a failure: for the other ranks to report their own, and to clean up.
_EXIT = 30.0  # For ranks that were released or killed to be gone.
_DUMP = 5.0  # For ranks to write their stacks.
_TICK = 0.1  # Between looks at the ranks' output.


class Supervisor:
    def __init__(self, server: Server, pids: list[int], listener: Listener, relay: Relay) -> None:
        self.logs = [RankLog(rank) for rank in range(len(pids))]
        self.imported: list[str] = []
        self._server, self._pids, self._listener, self._relay = server, pids, listener, relay
        self._channels: dict[int, Channel] = {}
        self._ranks: dict[Channel, int | None] = {}
        self._failed_at = math.inf
        self._selector = selectors.DefaultSelector()
        self._selector.register(listener, selectors.EVENT_READ)
        self._selector.register(server.channel, selectors.EVENT_READ)

    def watch(self, seconds: float) -> str | None:
        """Returns what was overdue, if a deadline passed."""
        overdue = None
        if not self._wait(lambda log: log.ready, START_SECONDS):
            overdue = f"The ranks were not ready after {START_SECONDS:g} s."
        elif not self._wait(lambda log: log.done, seconds):
            overdue = f"The test ran longer than its timeout of {seconds:g} s."
        if overdue is not None and self._failed_at < math.inf:
            return None  # The failure is the cause, and these ranks only wait for its rank.
        self._failed_at = math.inf
        if overdue is None:
            self._release(self.logs)
            if not self._wait(lambda log: False, _EXIT):
                overdue = f"The ranks had not exited {_EXIT:g} s after the test."
        if overdue is not None:
            self._end_ranks(processes.abort, _DUMP)
        return overdue

    def finish(self) -> bool:
        """Ends whatever is left. Returns whether the server saw every rank go."""
        try:
            return self._end_ranks(processes.kill, _EXIT)
        finally:
            self._selector.close()
            for channel in self._ranks:
                channel.close()

    def _end_ranks(self, send_signal: Callable[[int], None], seconds: float) -> bool:
        for log in self.logs:
            if log.exit_code is None:
                log.ended_by_parent = True
                send_signal(self._pids[log.rank])
        self._failed_at = math.inf
        return self._wait(lambda log: False, seconds)

    def _wait(self, reached: Callable[[RankLog], bool], seconds: float) -> bool:
        """Until each rank has `reached` a stage or exited. A failure brings the deadline close."""
        deadline = time.monotonic() + seconds
        while not all(log.exit_code is not None or reached(log) for log in self.logs):
            left = min(deadline, self._failed_at + _GRACE) - time.monotonic()
            if left <= 0:
                return False
            self._pump(min(left, _TICK))
        return True

    def _pump(self, seconds: float) -> None:
        ready = self._selector.select(0 if self._server.inbox else seconds)
        for key, _ in ready:
            self._read(key.fileobj)
        for exit in self._server.inbox[:]:
            self._server.inbox.remove(exit)
            self._on_exit(self.logs[exit["rank"]], exit["exit_code"])
        if all(log.ready or log.done or log.exit_code is not None for log in self.logs):
            # Its exit breaks off the collectives that wait for it, so the rest need not be killed.
            self._release([log for log in self.logs if log.done and _left_early(log)])
        if not ready:
            self._relay.forward()

    def _read(self, source: Any) -> bool:
        """Returns whether there may be more."""
        if source is self._listener:
            if (channel := self._listener.accept()) is not None:
                self._ranks[channel] = None
                self._selector.register(channel, selectors.EVENT_READ)
            return channel is not None
        messages = source.receive()
        if source is self._server.channel:
            if messages is None:
                raise self._server.lost("ended during the test")
            self._server.inbox += messages
        elif messages is None or not all(self._on_message(source, m) for m in messages):
            self._selector.unregister(source)
            del self._ranks[source]
            source.close()
            return False
        return bool(messages)

    def _on_message(self, channel: Channel, message: Message) -> bool:
        if (rank := self._ranks[channel]) is None:
            if not self._listener.knows(message):
                return False
            self._ranks[channel] = message["name"]
            self._channels[message["name"]] = channel
            return True
        log = self.logs[rank]
        if log.ended_by_parent:
            return True  # What it says now is about its peers being killed.
        if "event" in message:
            log.events.append((time.monotonic(), message["event"]))
        elif "ready" in message:
            log.ready = True
        else:
            log.done, log.body_ended, log.graphs = True, message["done"], message["graphs"]
            self.imported += message["imported"]
        self._note_failure(log)
        return True

    def _on_exit(self, log: RankLog, code: int) -> None:
        # Its last messages may still be unread.
        while self._read(self._listener):
            pass
        for channel in list(self._ranks):
            while self._read(channel):
                pass
        log.exit_code, log.exit_time = code, time.monotonic()
        self._note_failure(log)

    def _note_failure(self, log: RankLog) -> None:
        if log.died or log.reported(Kind.FAILURE, Kind.ERROR, Kind.EXPECTED_FAILURE):
            self._failed_at = min(self._failed_at, time.monotonic())

    def _release(self, logs: list[RankLog]) -> None:
        for log in logs:
            if (channel := self._channels.pop(log.rank, None)) and channel in self._ranks:
                channel.send(release=True)


def _left_early(log: RankLog) -> bool:
    """Whether it may have skipped collectives that its peers will enter."""
    return any(e["subtest"] is None or Kind(e["kind"]) is not Kind.SKIP for _, e in log.events)
