"""The base of every kit class."""

from __future__ import annotations

import sys
import unittest
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

from .. import _devices, _expect, _settings
from .._ci.known_failures import entries
from .._collection.catalog import catalog_of, is_abstract
from .._collection.discovery import watch_module_of
from .._compile import backends
from .._execution import guards
from .._execution.engine import debug, expectations, run
from .._execution.gate import why_skipped
from .._execution.guards.leak import say_if_nothing_is_counted
from .._execution.in_process import execute_here
from .._execution.recorder import Recorder
from .._ranks.child import main
from .._ranks.parent import torchrun
from .._ranks.parent.executor import execute_apart, time_limit
from .._ranks.protocol import job
from .._unittest import program
from .._variants.case import Case
from .._variants.expansion import Scope
from .._variants.variant import Variant
from .compiling import Compiling
from .device_faults import DeviceFaults
from .numerics import Numerics


class TestCase(Compiling, DeviceFaults, Numerics):
    """A `unittest.TestCase` with marks, compiled variants, guards and tensor-aware assertions."""

    __test__: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.__test__ = vars(cls).get("__test__", True)  # pytest would let it be inherited.
        if not cls.__module__.startswith("torchtestkit."):
            _devices.selected()  # A bad switch is an error of the import, not of each test.
            entries.entries()
            _expect.take_over(sys.modules.get(cls.__module__))
            program.adopt_running_program()
            watch_module_of(cls)

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """An id gives that variant. A name in the source gives a suite of all its variants."""
        name = args[0] if args else kwargs.get("methodName", "runTest")
        if not isinstance(name, str) or (name == "runTest" and not hasattr(cls, name)):
            return super().__new__(cls)
        if is_abstract(cls):
            return unittest.TestSuite()
        catalog = catalog_of(cls)

        def build(case: Case) -> unittest.TestCase:
            test: Any = object.__new__(catalog.home_of(case))
            others = {key: value for key, value in kwargs.items() if key != "methodName"}
            test.__init__(case.name, *args[1:], **others)
            return test  # type: ignore[no-any-return]

        return catalog.instantiate(name, build)

    def __init__(self, methodName: str = "runTest", *args: Any, **kwargs: Any) -> None:
        super().__init__(methodName, *args, **kwargs)
        catalog = vars(type(self)).get("_ttk_catalog")
        if catalog is not None and (case := catalog.cases.get(methodName)) is not None:
            program.adopt_running_program()  # A script defines its classes before that exists.
            self._ttk_case = entries.with_known_failures(self, case)
            self._ttk_take(case.variant)

    def run(self, result: unittest.TestResult | None = None) -> unittest.TestResult | None:
        if result is None:
            result = self.defaultTestResult()
            result.startTestRun()
            try:
                return TestCase.run(self, result)
            finally:
                result.stopTestRun()
        case = self._ttk_bound_case()
        if job.importing:
            raise SystemExit  # A child that started children of its own would never stop.
        if main.recorder is not None and main.test is self:
            # The parent has gated this test, and will judge it.
            main.recorder.expectations = expectations(self, case)
            execute_here(self, case, main.recorder, guards.IN_WORKER, super().run)
        elif main.recorder is None and (team := torchrun.team()) is not None:
            team.mute(result)
            gate = partial(team.gate, self.id(), self._ttk_why_skipped)
            execute = partial(team.execute, self, self._ttk_execute, time_limit(case))
            run(self, case, result, gate, execute)
        else:
            run(self, case, result, self._ttk_why_skipped, self._ttk_execute)
        return result

    def debug(self) -> None:
        debug(self, self._ttk_bound_case(), self._ttk_why_skipped, self._ttk_execute)

    def _ttk_bound_case(self) -> Case:
        if self._ttk_case is None:
            raise ValueError(f"{type(self).__name__} has no test named {self._testMethodName}")
        return self._ttk_case

    # What the other base classes refine.

    @classmethod
    def _ttk_scope(cls) -> Scope:
        return Scope(_devices.names(), backends.mode_for(cls))

    @classmethod
    def _ttk_make_homes(cls) -> Mapping[str, type]:
        return {}

    def _ttk_take(self, variant: Variant) -> None:
        self._ttk_show(variant)

    def _ttk_why_skipped(self) -> str | None:
        program.check_adopted()
        return why_skipped(type(self), self._ttk_bound_case())

    def _ttk_execute(self, recorder: Recorder) -> None:
        case = self._ttk_bound_case()
        if case.variant.compiled:
            backends.require(case.variant.device, self.id())
        if _settings.current().leak_check:
            say_if_nothing_is_counted()
        if case.runs_apart:
            execute_apart(self, case, recorder)
        else:
            execute_here(self, case, recorder, guards.IN_PROCESS, super().run)
