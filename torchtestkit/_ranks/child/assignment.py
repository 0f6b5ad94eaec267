"""Defines what a front end is handed in a child: the one test to run, and the way to run it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ..._execution.in_process import execute_guarded
from ..._execution.interfaces import Test
from ..._execution.recorder import Recorder
from ..._execution.running import Execution
from ..protocol import registrations
from ..protocol.job import Job
from . import loading


@dataclass(frozen=True)
class Place:
    """Says which rank this process is, and which device and shared folder the rank has."""

    rank: int
    world_size: int
    device: str
    shared_dir: Path


@dataclass(frozen=True)
class Assignment:
    job: Job
    place: Place | None
    """This is `None` in an isolated process."""
    recorder: Recorder
    """This recorder sends each event to the parent, even errors in module and class fixtures."""

    def execute(self, test: Test) -> None:
        """Runs `test` inside the guards. The parent handles the gate, the timeout and the judge."""
        execute_guarded(self.prepare(test))

    def prepare(self, test: Test) -> Execution:
        """Does all that must precede the guards, for a front end that enters them itself."""
        test.id, test.rank = self.job.test_id, self.place.rank if self.place else None
        registrations.require(self.job.registrations, loading.load)
        self.recorder.failure_type = test.failure_type
        self.recorder.expected_failures = test.expected_failures()
        return Execution(test, self.recorder, seconds=None, is_in_child=True)
