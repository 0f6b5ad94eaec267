"""The warm process from which runners are forked. Unlike a server, it checks the devices itself."""

from __future__ import annotations

import os
import sys
from typing import NoReturn

from .. import cleanliness, fork_safety, libraries
from ..channel import Message
from ..starter import Order, Starter
from . import runner


def main(port: int, token: str) -> NoReturn:
    _Holder(port, token).serve()


class _Holder(Starter):
    grace = 1.0

    def prepare(self, order: Order) -> Message:
        if not order.fork or ("torch" in sys.modules and self._held == order.preload):
            return {}
        libraries.import_torch(order)
        from ... import _devices

        before, variables = fork_safety.Footprint.take(), dict(os.environ)
        libraries.preload(order.preload)
        runner.set_by_libraries.update(os.environ.items() - variables.items())
        self._held = order.preload
        if project := cleanliness.project_modules():
            return {"refused": f"imports the project's {min(project)}"}
        if not _devices.registrations.is_open:
            return {"refused": "defines a test class"}
        present = [device for device in _devices.ACCELERATORS if device.count()]
        hazard = fork_safety.hazard(before, present)
        return {"refused": hazard} if hazard else {}

    _held: list[str] | None = None
