"""Opens the store in which the ranks of a test meet."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

import torch.distributed as dist

from .job import Group

_c10d: Any = dist


def open_store(group: Group, prefix: str, timeout: timedelta = timedelta(minutes=5)) -> Any:
    """Returns a new client of the group's store, whose keys all start with `prefix`."""
    if group.store_file is None:
        store = over_tcp(group.host, group.port, timeout=timeout)
    else:
        store = _c10d.FileStore(group.store_file)  # With no size given, no rank removes the file.
        store.set_timeout(timeout)
    return _c10d.PrefixStore(prefix, store)


def over_tcp(host: str, port: int, **options: Any) -> Any:
    """Returns a `TCPStore` without libuv, which is the default but is missing on Windows."""
    return _c10d.TCPStore(host, port, use_libuv=False, **options)
