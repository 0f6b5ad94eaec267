"""Keeps the supervisor's channels: one from each of its ranks, and one from the server."""

from __future__ import annotations

import selectors
import socket
from collections.abc import Iterator
from typing import Any

from ..._processes.channel import Channel, Listener, Message
from ..._processes.remote import Remote
from .master_port import MasterPort


class Connections:
    def __init__(self, server: Remote, listener: Listener, master: MasterPort | None) -> None:
        self._server, self._listener = server, listener
        self._ranks: dict[Channel, int | None] = {}
        """This maps each channel to its rank, or to `None` until it has shown the token."""
        self._selector = selectors.DefaultSelector()
        self._selector.register(listener, selectors.EVENT_READ)
        self._selector.register(server.channel, selectors.EVENT_READ)
        if master is not None and not master.is_served:
            self._selector.register(master, selectors.EVENT_READ)

    def send(self, rank: int, **message: object) -> None:
        for channel, owner in self._ranks.items():
            if owner == rank:
                channel.send(**message)

    def receive(self, seconds: float) -> Iterator[tuple[int, Message]]:
        """Yields messages from or about each rank. A rank's exit comes after its own messages."""
        ready = self._selector.select(0 if self._server.exits else seconds)
        if not ready:
            # With no descriptor left, the store would keep the ranks waiting and say nothing.
            socket.socket().close()
        for key, _ in ready:
            yield from self._drain(key.fileobj)
        if exits := self._server.exits[:]:
            self._server.exits.clear()
            yield from self._drain(self._listener)
            for channel in list(self._ranks):
                yield from self._drain(channel)
            yield from ((message["child"], message) for message in exits)

    def close(self) -> None:
        self._selector.close()
        for channel in self._ranks:
            channel.close()

    def _drain(self, source: Any) -> Iterator[tuple[int, Message]]:
        if source is self._listener:
            while (channel := self._listener.accept()) is not None:
                self._ranks[channel] = None
                self._selector.register(channel, selectors.EVENT_READ)
        elif isinstance(source, MasterPort):
            self._selector.unregister(source)
            source.serve()
        elif source is self._server.channel:
            if (messages := source.receive()) is None:
                raise self._server.lost("ended during the test")
            self._server.exits += messages
        else:
            yield from self._drain_rank(source)

    def _drain_rank(self, source: Channel) -> Iterator[tuple[int, Message]]:
        while messages := source.receive():
            for message in messages:
                if (rank := self._ranks[source]) is not None:
                    yield rank, message
                elif self._listener.knows(message):
                    self._ranks[source] = message["name"]
                else:
                    self._drop(source)
                    return
        if messages is None:
            self._drop(source)

    def _drop(self, channel: Channel) -> None:
        self._selector.unregister(channel)
        del self._ranks[channel]
        channel.close()
