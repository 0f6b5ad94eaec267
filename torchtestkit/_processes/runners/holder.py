"""The warm process from which runners are forked.

The warm process of ranks leaves it to a server to try each device in a fork. No server stands
between this process and its runners, so it tries the devices itself.
"""

from __future__ import annotations

import os
import sys
from typing import NoReturn

from .. import cleanliness, fork_safety, huge_pages, libraries
from ..channel import Message
from ..starter import Order, Starter
from . import runner


def main(port: int, token: str) -> NoReturn:
    _Holder(port, token).serve()


class _Holder(Starter):
    grace = 1.0
    _held: list[str] | None = None
    _is_collapsed = False

    def prepare(self, order: Order) -> Message:
        if not order.fork:
            return {}
        answer = {} if self._held == order.preload else self._hold(order)
        if not ("refused" in answer or order.children or self._is_collapsed):
            # Nobody is waiting for a runner, so there is time to make each later fork cheaper.
            huge_pages.collapse()
            self._is_collapsed = True
        return answer

    def _hold(self, order: Order) -> Message:
        libraries.import_torch(order)
        from ... import _devices

        before, variables = fork_safety.Footprint.take(), dict(os.environ)
        libraries.preload(order.preload)
        runner.set_by_libraries.update(os.environ.items() - variables.items())
        self._held, self._is_collapsed = order.preload, False
        if project := cleanliness.project_modules():
            return {"refused": f"imports the project's {min(project)}"}
        if not _devices.registrations.is_open:
            return {"refused": "defines a test class"}
        present = [device for device in _devices.ACCELERATORS if device.count()]
        hazard = fork_safety.hazard(before, present)
        return {"refused": hazard} if hazard else {"library_files": libraries.files_of(sys.modules)}
