"""The warm process holds torch and other installed libraries, and none of the project's code.

A process that is forked from it finds those libraries imported, and imports the project afresh.
"""

from __future__ import annotations

from typing import NoReturn

from . import fork_safety, libraries
from .channel import Message
from .starter import Order, Starter


def main(port: int, token: str) -> NoReturn:
    _Warm(port, token).serve()


class _Warm(Starter):
    # A server hears of the runner's end too, and needs time to remove its children and files.
    grace = 5.0
    _is_spoilt = False

    def prepare(self, order: Order) -> Message:
        if not order.fork:
            return {}
        libraries.import_torch(order)
        from .. import _devices

        before = fork_safety.Footprint.take()
        libraries.preload(order.preload)
        # A library with a test class in it has chosen the devices, before a project could add a
        # device.
        if fork_safety.left_by_an_import(before) or not _devices.registrations.is_open:
            self._is_spoilt = True
        return {"refused": "preload"} if self._is_spoilt else {}
