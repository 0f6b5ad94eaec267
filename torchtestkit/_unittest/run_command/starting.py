"""Starts a runner process, cold or as a warm fork, and ends it along with what it has left."""

from __future__ import annotations

import contextlib
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from ..._processes import boot, control, janitor
from ..._processes.runners.pool import Runner, Runners

Process = subprocess.Popen[bytes] | Runner
Start = Callable[[Path], AbstractContextManager[Process]]
"""This takes the folder that holds the runner's orders."""

_RUNNER = f"{__package__}.runner_process"
HELD = (
    *(_RUNNER, f"{__package__}.result", "torchtestkit._cases.multiprocess"),
    *(f"torchtestkit._ranks.child.{name}" for name in ("server", "link", "rendezvous")),
)
"""Runners and their ranks need these modules, so a warm process should hold them."""


@contextlib.contextmanager
def cold(folder: Path) -> Iterator[Process]:
    with subprocess.Popen([*control.python(), "-m", _RUNNER, str(folder)]) as child:
        try:
            yield child
        finally:
            child.kill()
            child.wait()
            # A test that crashed has not ended what it started. The runner's warm process, which
            # runs `boot.py`, gets time to end its own children and remove their files.
            control.end_children_for_good({janitor.start()}, tidiers=[boot.__file__])


def warm(runners: Runners, variables: Mapping[str, str]) -> Start:
    @contextlib.contextmanager
    def start(folder: Path) -> Iterator[Process]:
        child = runners.start(_RUNNER, [str(folder)], variables)
        try:
            yield child
        finally:
            child.kill()

    return start
