"""Supports classes whose fixtures run in the parent, and whose bodies run in the kit's ranks.

parent   setUp: _spawn_processes() ... the body's place: launch, judge ... tearDown
ranks                                  _run() -> run_test() -> the body
"""

from __future__ import annotations

import dataclasses
import os
import tempfile
import unittest
from functools import partial
from pathlib import Path
from typing import Any, ClassVar
from unittest import mock

from .._base.compat_names import HOOKS
from .._base.errors import UsageError
from .._execution import gate
from .._execution.in_process import check_switches, execute_guarded
from .._execution.interfaces import Ranks, Test
from .._execution.recorder import Recorder
from .._execution.running import Execution
from .._ranks.child.assignment import Assignment
from .._ranks.child.recording import mismatch_allowed
from .._ranks.parent import torchrun
from .._ranks.parent.executor import execute_in_children
from .._ranks.parent.group import why_no_ranks
from .._unittest.front_end import hand_over
from .._unittest.method_test import MethodTest
from .._variants import arguments
from .._variants.case import Case
from ._case import TestCase
from ._exit_codes import exits_as_skips, may_exit_to_skip
from ._helpers import set_rng_seed
from ._translation import decorated

_FILE_NAME = "_TTK_FILE_NAME"


@dataclasses.dataclass(frozen=True)
class _Request:
    """Holds the size and environment at the call of `_spawn_processes`, for ranks started later."""

    size: int
    environ: dict[str, str]


class _RankEnded(BaseException):
    """Leaves `_run` after a failure or a skip, before a barrier that other ranks may not reach."""


class _FixturesInTheParent:
    """Executes a test's fixtures in this process, and starts its ranks in place of its body."""

    def why_skipped(self, test: Test) -> str | None:
        return gate.why_skipped(test)

    def execute(self, test: Test, recorder: Recorder) -> None:
        check_switches(test)
        instance, case, ended = test.instance, test.case, False

        def launch() -> None:
            nonlocal ended
            recorder.in_body = False  # Only what a rank raises can be an expected failure.
            instance._ttk_launch(test, recorder)
            ended = recorder.body_ended

        eager = dataclasses.replace(case.variant, compiled=False)
        here = dataclasses.replace(case, variant=eager, keywords=())
        with mock.patch.object(instance, case.name, launch):
            fixtures = MethodTest(instance, here, partial(unittest.TestCase.run, instance))
            # The supervisor keeps the time, and says more about a rank that is late.
            execute_guarded(Execution(fixtures, recorder, seconds=None))
        recorder.body_ended = ended


class Spawning(TestCase):
    __test__ = False

    MAIN_PROCESS_RANK = -1
    rank: int = MAIN_PROCESS_RANK
    world_size: Any
    file_name: str
    """All the ranks see this empty file, which is meant for a `FileStore`."""

    _ttk_executor = _FixturesInTheParent()
    _ttk_assignment: ClassVar[Assignment | None] = None
    _ttk_request: _Request | None = None
    _ttk_place: ClassVar[tuple[int, int, str]]
    """In a rank, this holds the rank's number, the number of ranks, and `file_name`."""
    _ttk_shared_dir: ClassVar[Path | None] = None

    def setUp(self) -> None:
        super().setUp()
        descriptor, self.file_name = tempfile.mkstemp(prefix="torchtestkit-")
        os.close(descriptor)
        self.addCleanup(Path(self.file_name).unlink, missing_ok=True)

    def run(self, result: Any = None) -> Any:
        if (assignment := self._ttk_assignment) is None:
            return super().run(result)
        rank, _, file_name = self._ttk_place
        try:
            self._ttk_enter(rank, file_name)
        except _RankEnded:
            pass
        except BaseException as error:
            assignment.recorder.raised(error)
        return result

    # These methods run in the parent.

    def _ttk_ask_for_ranks(self, size: Any) -> None:
        if not hasattr(self, "file_name"):
            raise UsageError(f"{self.id()}: setUp must call super().setUp() before ranks start.")
        count = arguments.world_size(size)
        # Under torchrun each worker has made its own file, and the ranks need one shared file.
        shared = {_FILE_NAME: "" if torchrun.team() else str(self.file_name)}
        self._ttk_request = _Request(count, os.environ | shared)

    def _ttk_launch(self, test: Test, recorder: Recorder) -> None:
        for hook in (name for name in HOOKS if getattr(self, name, None)):
            raise UsageError(
                f"{self.id()}: {hook} is never called here. Move its work to tearDown."
            )
        if (request := self._ttk_request) is None:
            raise UsageError(
                f"{self.id()}: no ranks were started, so the test did not run. Call "
                "super().setUp() and then self._spawn_processes() in setUp."
            )
        # These tests choose their own devices and backend, and make their own group.
        ranks = Ranks(request.size, "cpu", "gloo", auto_init=False)
        if reason := why_no_ranks(ranks, torchrun.team()):
            raise unittest.SkipTest(reason)
        with mock.patch.dict(os.environ, request.environ, clear=True):
            execute_in_children(test, ranks, recorder)

    # These methods run in a rank.

    @classmethod
    def _ttk_enter_child(cls, assignment: Assignment) -> None:
        place = assignment.place
        assert place is not None
        file_name = os.environ.pop(_FILE_NAME) or str(place.shared_dir / "store")
        cls._ttk_assignment, cls._ttk_needs_class_fixtures = assignment, False
        cls._ttk_place = place.rank, place.world_size, file_name
        cls._ttk_shared_dir = place.shared_dir

    @classmethod
    def _ttk_translate(cls, case: Case) -> Case:
        return decorated(super()._ttk_translate(case), [may_exit_to_skip])

    def _ttk_enter(self, rank: int, file_name: str) -> None:
        try:
            # These tests were written to torch's rules, and some mismatch calls on purpose.
            with exits_as_skips(), mismatch_allowed():
                self._run(rank, self._testMethodName, file_name, None)
        except SystemExit as exit:
            if exit.code:  # Many a `_run` ends with `sys.exit(0)`.
                raise
        if self._ttk_assignment is not None and not self._ttk_assignment.recorder.body_ended:
            raise UsageError(
                f"{self.id()}: _run ended without calling self.run_test(test_name, parent_pipe), "
                "so the test did not run."
            )

    @classmethod
    def _run(cls, rank: int, test_name: str, file_name: str, parent_pipe: Any, **_: Any) -> None:
        """Starts a rank. An override must make a test instance, and call its `run_test`."""
        test = cls(test_name)
        test.rank, test.file_name = rank, file_name
        test.run_test(test_name, parent_pipe)

    def run_test(self, test_name: str, parent_pipe: Any) -> None:
        if (assignment := self._ttk_assignment) is None:
            raise UsageError(f"{self.id()}: run_test belongs in _run, which the ranks call.")
        hand_over(self, assignment)
        recorder = assignment.recorder
        with mock.patch.multiple(self, setUp=set_rng_seed, tearDown=lambda: None):
            super().run(unittest.TestResult())
        if any(event.is_problem for event in recorder.events) or not recorder.body_ended:
            raise _RankEnded
