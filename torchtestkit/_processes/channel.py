"""Carries JSON messages between the processes of one run, over loopback."""

from __future__ import annotations

import json
import secrets
import socket
from contextlib import suppress
from typing import Any

Message = dict[str, Any]

LOOPBACK = "127.0.0.1"
_SEND_DEADLINE = 60.0
_encode, _decode = json.JSONEncoder().encode, json.JSONDecoder().decode


class Channel:
    """Binds early all that it calls, since a test in the same process may mock any of it."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(_SEND_DEADLINE)
        self._socket = connection
        self._send, self._receive = connection.sendall, connection.recv
        self._set_timeout = connection.settimeout
        self._partial = bytearray()

    @classmethod
    def connect(cls, port: int, token: str, name: object) -> Channel:
        channel = cls(connection := socket.socket())
        connection.connect((LOOPBACK, port))
        channel.send(token=token, name=name)
        return channel

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, **message: object) -> None:
        """Sends a message. A peer that is gone raises no error here: `receive` notices that."""
        with suppress(OSError):
            self._send(_encode(message).encode() + b"\n")

    def receive(self, timeout: float | None = 0) -> list[Message] | None:
        """Returns the whole messages that have arrived, or `None` once the peer has closed."""
        self._set_timeout(timeout)
        try:
            data = self._receive(1 << 20)
        except (BlockingIOError, TimeoutError):
            return []
        except OSError:
            return None
        finally:
            self._set_timeout(_SEND_DEADLINE)
        if not data:
            return None
        self._partial += data
        *lines, self._partial = self._partial.split(b"\n")
        try:
            return [dict(_decode(line.decode())) for line in lines]
        except (TypeError, ValueError):
            return None

    def close(self) -> None:
        self._socket.close()


class Listener:
    """Accepts channels on a port that stays bound until `close`, so no other run can take it."""

    def __init__(self) -> None:
        self._socket = socket.create_server((LOOPBACK, 0), backlog=socket.SOMAXCONN)
        self.port: int = self._socket.getsockname()[1]
        self.token = secrets.token_hex(16)

    def fileno(self) -> int:
        return self._socket.fileno()

    def accept(self, timeout: float = 0) -> Channel | None:
        self._socket.settimeout(timeout)
        try:
            return Channel(self._socket.accept()[0])
        except (BlockingIOError, TimeoutError, ConnectionError):
            return None

    def knows(self, greeting: Message) -> bool:
        """Whether `greeting` has the token.

        Any local process can connect, but only ours know it.
        """
        return secrets.compare_digest(str(greeting.get("token")).encode(), self.token.encode())

    def close(self) -> None:
        self._socket.close()
