"""Classes whose fixtures run in the parent, and whose bodies run in the kit's ranks.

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
from types import SimpleNamespace
from typing import Any, ClassVar
from unittest import mock

from .._base.errors import UsageError
from .._cli.migration.names import HOOKS
from .._compile import backends
from .._execution import guards
from .._execution.guards.timeout import enforce_timeout
from .._execution.in_process import execute_here
from .._execution.recorder import Recorder
from .._ranks.child import main
from .._ranks.parent import torchrun
from .._ranks.parent.executor import execute_apart, why_no_ranks
from .._variants import arguments
from .._variants.case import Case
from ._case import TestCase
from ._exit_codes import exits_as_skips, may_exit_to_skip
from ._helpers import set_rng_seed
from ._translation import decorated

_FILE_NAME = "_TTK_FILE_NAME"
# These tests choose their own devices and backend, and make their own group.
_NO_GROUP = SimpleNamespace(device_type="cpu", backend="gloo", auto_init=False)
# The supervisor keeps the time, and says more about a rank that is late.
_PARENT_GUARDS = [guard for guard in guards.IN_PROCESS if guard is not enforce_timeout]


@dataclasses.dataclass(frozen=True)
class _Request:
    """What ranks would have been started with, had `_spawn_processes` started them at once."""

    size: int
    environ: dict[str, str]


class _RankEnded(BaseException):
    """Leaves `_run` after a failure or a skip, before a barrier that its peers may never reach."""


class Spawning(TestCase):
    __test__ = False

    MAIN_PROCESS_RANK = -1
    rank: int = MAIN_PROCESS_RANK
    world_size: Any
    file_name: str
    """An empty file that all the ranks see, for a `FileStore`."""

    _ttk_class_fixtures_in_ranks = False
    _ttk_request: _Request | None = None
    _ttk_place: ClassVar[tuple[int, int, str]]
    """In a rank: which it is, of how many, and the file."""
    _ttk_shared_dir: ClassVar[Path | None] = None

    def setUp(self) -> None:
        super().setUp()
        descriptor, self.file_name = tempfile.mkstemp(prefix="torchtestkit-")
        os.close(descriptor)
        self.addCleanup(Path(self.file_name).unlink, missing_ok=True)

    def run(self, result: Any = None) -> Any:
        if main.recorder is None or main.test is not self:
            return super().run(result)
        rank, _, file_name = self._ttk_place
        try:
            self._ttk_enter(rank, file_name)
        except _RankEnded:
            pass
        except BaseException as error:
            main.recorder.raised(self, error)
        return result

    # In the parent.

    def _ttk_ask_for_ranks(self, size: Any) -> None:
        if not hasattr(self, "file_name"):
            raise UsageError(f"{self.id()}: setUp must call super().setUp() before ranks start.")
        try:
            count = arguments.count(size)
        except UsageError as error:
            raise UsageError(f"{self.id()}: world_size {error}") from None
        # Under torchrun each worker has made a file, and the ranks need one that they share.
        shared = {_FILE_NAME: "" if torchrun.team() else str(self.file_name)}
        self._ttk_request = _Request(count, os.environ | shared)

    def _ttk_execute(self, recorder: Recorder) -> None:
        case = self._ttk_bound_case()
        if case.variant.compiled:
            backends.require(case.variant.device, self.id())
        ended = False

        def launch() -> None:
            nonlocal ended
            recorder.in_body = False  # Only what a rank raises can be an expected failure.
            self._ttk_launch(case, recorder)
            ended = recorder.body_ended

        eager = dataclasses.replace(case.variant, compiled=False)
        here = dataclasses.replace(case, variant=eager, keywords=())
        with mock.patch.object(self, case.name, launch):
            execute_here(self, here, recorder, _PARENT_GUARDS, partial(unittest.TestCase.run, self))
        recorder.body_ended = ended

    def _ttk_launch(self, case: Case, recorder: Recorder) -> None:
        for hook in filter(partial(hasattr, self), HOOKS):
            raise UsageError(
                f"{self.id()}: {hook} is never called here. Move its work to tearDown."
            )
        if (request := self._ttk_request) is None:
            raise UsageError(
                f"{self.id()}: no ranks were started, so the test did not run. Call "
                "super().setUp() and then self._spawn_processes() in setUp."
            )
        if reason := why_no_ranks(_NO_GROUP, request.size):
            raise unittest.SkipTest(reason)
        variant = dataclasses.replace(case.variant, world_size=request.size)
        with mock.patch.dict(os.environ, request.environ, clear=True):
            execute_apart(self, dataclasses.replace(case, variant=variant), recorder, _NO_GROUP)

    # In a rank.

    @classmethod
    def _ttk_become_rank(cls, rank: int, world_size: int, device: str, shared_dir: Path) -> None:
        cls._ttk_place = rank, world_size, os.environ.pop(_FILE_NAME) or str(shared_dir / "store")
        cls._ttk_shared_dir = shared_dir

    @classmethod
    def _ttk_translate(cls, case: Case) -> Case:
        return decorated(super()._ttk_translate(case), [may_exit_to_skip])

    def _ttk_enter(self, rank: int, file_name: str) -> None:
        try:
            with exits_as_skips():
                self._run(rank, self._testMethodName, file_name, None)
        except SystemExit as exit:
            if exit.code:  # Many a `_run` ends with `sys.exit(0)`.
                raise
        if main.recorder is not None and not main.recorder.body_ended:
            raise UsageError(
                f"{self.id()}: _run ended without calling self.run_test(test_name, parent_pipe), "
                "so the test did not run."
            )

    @classmethod
    def _run(cls, rank: int, test_name: str, file_name: str, parent_pipe: Any, **_: Any) -> None:
        """What a rank starts with. An override must make a test, and call its `run_test`."""
        test = cls(test_name)
        test.rank, test.file_name = rank, file_name
        test.run_test(test_name, parent_pipe)

    def run_test(self, test_name: str, parent_pipe: Any) -> None:
        if (recorder := main.recorder) is None:
            raise UsageError(f"{self.id()}: run_test belongs in _run, which the ranks call.")
        main.test = self
        with mock.patch.multiple(self, setUp=set_rng_seed, tearDown=lambda: None):
            super().run(recorder)
        if any(event.is_problem for event in recorder.events) or not recorder.body_ended:
            raise _RankEnded
