"""What a front end is handed in a child process: the one test to run, and the way to run it."""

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
    """Which rank this process is."""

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
    """Sends each event to the parent. Errors in module and class fixtures go here too."""

    def execute(self, test: Test) -> None:
        """Runs `test` inside the guards. The parent has gated it, keeps its time and judges it."""
        test.id = self.job.test_id
        registrations.require(self.job.registrations, loading.load)
        self.recorder.failure_type = test.failure_type
        self.recorder.expected_failures = test.expected_failures()
        execute_guarded(Execution(test, self.recorder, seconds=None, is_in_child=True))
