"""Keeps the port that the ranks of a test find in `MASTER_PORT`, and the store behind it.

On one machine, ranks meet in a file. Yet a test may connect to that port by itself, or start a
program that does. So the port listens from the start, and gets its store at the first connection.
Each connection to a `TCPStore` makes a DNS query, which a test that has no need of it is spared.
"""

from __future__ import annotations

import socket
from typing import Any

from ..._processes.channel import LOOPBACK
from ..protocol import stores
from ..protocol.job import is_loopback


class MasterPort:
    def __init__(self, host: str) -> None:
        interface = LOOPBACK if is_loopback(host) else ""
        self._socket = socket.create_server((interface, 0), backlog=socket.SOMAXCONN)
        self.number: int = self._socket.getsockname()[1]
        self._store: Any = None

    @property
    def is_served(self) -> bool:
        return self._store is not None

    def fileno(self) -> int:
        """Until `serve` is called, this descriptor is readable if somebody wants the store."""
        return self._socket.fileno()

    def serve(self) -> None:
        """Starts the store, which takes over the socket and the connections that wait there."""
        self._store = stores.over_tcp(
            LOOPBACK,
            self.number,
            is_master=True,
            wait_for_workers=False,
            master_listen_fd=self._socket.detach(),
        )

    def close(self) -> None:
        self._socket.close()
        self._store = None
