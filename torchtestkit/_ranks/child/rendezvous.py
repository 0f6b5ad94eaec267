"""How the ranks of one test find each other: through a store that a supervisor hosts for it."""

from __future__ import annotations

import itertools
import os
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any
from urllib.parse import urlparse

import torch
import torch.distributed as dist

from ..._processes.channel import LOOPBACK

# The supervisor's deadline explains more than torch's would, and can wait for a debugger.
_NO_TIMEOUT = timedelta(days=7)


def is_loopback(host: str) -> bool:
    return host in ("localhost", LOOPBACK, "::1")


@contextmanager
def host_store(host: str) -> Iterator[int]:
    """Yields its port. The store takes over a bound socket, so no other run can come between."""
    interface = LOOPBACK if is_loopback(host) else ""
    listener = socket.create_server((interface, 0), backlog=socket.SOMAXCONN)
    port = listener.getsockname()[1]
    store = dist.TCPStore(  # type: ignore[attr-defined]
        LOOPBACK,
        port,
        is_master=True,
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
        use_libuv=os.name == "posix",
    )
    try:
        yield port
    finally:
        del store


@dataclass(frozen=True)
class Group:
    """A test's default process group, as its ranks on this machine are told about it."""

    world_size: int
    device: str
    backend: str
    auto_init: bool
    host: str
    port: int
    shared_dir: str
    first_local_rank: int
    """The first rank on this machine."""
    local_world_size: int

    def local_rank(self, rank: int) -> int:
        return rank - self.first_local_rank

    def export_variables(self, rank: int) -> None:
        """Those that torchrun sets, so that a library which initialises itself joins this test."""
        os.environ.update(
            RANK=str(rank),
            LOCAL_RANK=str(self.local_rank(rank)),
            WORLD_SIZE=str(self.world_size),
            LOCAL_WORLD_SIZE=str(self.local_world_size),
            MASTER_ADDR=LOOPBACK if is_loopback(self.host) else self.host,
            MASTER_PORT=str(self.port),
            TORCHELASTIC_USE_AGENT_STORE="True",  # Rank 0 joins the store, rather than host one.
        )
        for _, interface in socket.if_nameindex() if is_loopback(self.host) else ():
            if interface in ("lo", "lo0"):
                os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
                os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)

    def wrap_handlers(self) -> None:
        """Lets a test make its default group several times, or on a port of its own choosing."""
        module = sys.modules["torch.distributed.rendezvous"]
        handlers, attempts = getattr(module, "_rendezvous_handlers", {}), itertools.count()

        def handle(original: Callable[..., Any], url: str, **options: Any) -> Iterator[Any]:
            port = urlparse(url).port if url.startswith("tcp") else os.environ.get("MASTER_PORT")
            is_ours = str(port) == str(self.port)
            os.environ["TORCHELASTIC_USE_AGENT_STORE"] = str(is_ours)
            for store, rank, size in original(url, **options):
                # A second group would find the first one's addresses under the same keys.
                prefix = str(next(attempts) if is_ours else "")
                yield dist.PrefixStore(prefix, store), rank, size  # type: ignore[attr-defined]

        for scheme in handlers.keys() & {"env", "tcp"}:
            handlers[scheme] = partial(handle, handlers[scheme])

    def join(self, rank: int, device: str) -> None:
        dist.init_process_group(
            self.backend,
            init_method="env://",
            rank=rank,
            world_size=self.world_size,
            timeout=_NO_TIMEOUT,
            device_id=torch.device(device) if self.backend == "nccl" else None,
        )
