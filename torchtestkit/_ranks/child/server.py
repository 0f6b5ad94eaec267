"""The server imports one test file once, and then forks new ranks for each test in the file.

The server is itself forked from the warm process. Where forking is unsafe, the server imports
nothing and starts each rank as a fresh interpreter. `_processes/starter.py` has the loop for both.
"""

from __future__ import annotations

import importlib
import sys
from pathlib import Path
from typing import NoReturn

from ..._processes import fork_safety, libraries
from ..._processes.channel import Message
from ..._processes.starter import Order, Starter
from ..protocol import wire
from ..protocol.job import START_AFRESH, Job
from . import loading


def main(port: int, token: str) -> NoReturn:
    _Server(port, token).serve()


class _Server(Starter):
    _prepared_for: object = None

    def prepare(self, order: Order) -> Message:
        if not order.children:  # The runner is done with this file, for now.
            self._prepared_for = None
            events = loading.session.tear_down() if loading.session else []
            return {"events": list(map(wire.encode, events))}
        folder = Path(order.children[0]["arguments"][0])
        if not order.fork:
            return {}
        job = Job.load(folder)
        # Setting up a fixture changes the server. So may the next test's, whatever they are.
        has_fixtures = job.session is not None and job.session["fixtures"]
        needs = None if has_fixtures else (job.imports, job.front_end, order.preload, not job.group)
        if needs is not None and needs == self._prepared_for:
            return {"unchanged": True}
        self._prepared_for = needs
        return _import_for(job, order)


def _import_for(job: Job, order: Order) -> Message:
    """Imports what the ranks will need. Refuses the order if that has made forking unsafe."""
    libraries.import_torch(order)
    importlib.import_module(order.module).rehearse(job)
    importlib.import_module(job.front_end)
    before, known = fork_safety.Footprint.take(), set(sys.modules)
    try:
        holder = loading.import_holder(job)
    except BaseException as error:
        return {"refused": f"importing {job.module.file} raises {type(error).__name__}"}
    imported = [name for name in list(sys.modules) if name not in known]
    if imported and (hazard := fork_safety.hazard(before)):
        return {"refused": f"importing {job.module.file} {hazard}"}
    if libraries.preload(order.preload) and fork_safety.hazard(before):
        return {"refused": "preload"}
    if loading.session is not None and not loading.session.set_up_shared(holder, job):
        return {"refused": START_AFRESH}
    project = {module.name.partition(".")[0] for module in (*job.imports, job.module)}
    return {"libraries": libraries.among(imported, project)}
