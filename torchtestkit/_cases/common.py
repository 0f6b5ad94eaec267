"""Defines `TestCase`, the base of every kit class."""

from __future__ import annotations

import sys
import unittest
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

from .. import _devices, _expect
from .._base.kit_class import KitClass, own_catalog
from .._ci.known_failures.reading import entries, with_known_failures
from .._collection.catalog import catalog_of, is_abstract
from .._collection.discovery import note_class
from .._compile import backends
from .._execution import engine, plugins
from .._execution.interfaces import Executor
from .._ranks.child.assignment import Assignment
from .._ranks.choose_executor import choose_executor
from .._sim import startup
from .._unittest import program
from .._unittest.class_names import all_names
from .._unittest.front_end import run_and_report
from .._unittest.ids import id_prefix
from .._unittest.method_test import MethodTest
from .._variants.case import Case
from .._variants.expansion import Scope
from .._variants.variant import Variant
from .compiling import Compiling
from .device_faults import DeviceFaults
from .numerics import Numerics

# A test module imports this file before its decorators ask whether CUDA is available.
startup.follow_readable_settings()


class TestCase(Compiling, DeviceFaults, Numerics, KitClass):
    """Extends `unittest.TestCase` with marks, compiled variants, guards and tensor assertions.

    Every test starts with seeded generators, and torch's global state is restored after the test.

    Args:
        methodName: The name of a test or of one variant. Runners pass this argument.

    Example:
        class TestRelu(TestCase):
            @parametrize("size", [1, 8])
            def test_clears_negatives(self, size):
                self.assertEqual(torch.relu(-torch.ones(size)), torch.zeros(size))
    """

    __test__: ClassVar[bool] = False

    _ttk_executor: ClassVar[Executor | None] = None
    """If set, this executor replaces the usual choice between this process and children."""
    _ttk_needs_class_fixtures: ClassVar[bool | None] = None
    """Whether `setUpClass` runs. By default it runs if any of the tests runs in this process."""
    _ttk_template: ClassVar[type | None] = None
    """In a device class, this is the class that the user wrote."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.__test__ = vars(cls).get("__test__", True)  # pytest would let it be inherited.
        if not cls.__module__.startswith("torchtestkit."):
            # A bad plugin or switch is an error of the import, and not of each test.
            plugins.load()
            _devices.selected()
            entries()
            _expect.take_over(sys.modules.get(cls.__module__))
            program.adopt_running_program()
            note_class(cls)

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Returns one test for a variant's id, or a suite of all variants for a source's name."""
        name = args[0] if args else kwargs.get("methodName", "runTest")
        if not isinstance(name, str) or (name == "runTest" and not hasattr(cls, name)):
            return super().__new__(cls)
        if is_abstract(cls):
            return unittest.TestSuite()
        catalog = catalog_of(cls)

        def build(case: Case) -> unittest.TestCase:
            test: Any = object.__new__(catalog.class_for(case))
            others = {key: value for key, value in kwargs.items() if key != "methodName"}
            test.__init__(case.name, *args[1:], **others)
            return test  # type: ignore[no-any-return]

        return catalog.instantiate(name, build)

    def __init__(self, methodName: str = "runTest", *args: Any, **kwargs: Any) -> None:
        super().__init__(methodName, *args, **kwargs)
        catalog = own_catalog(type(self))
        if catalog is not None and (case := catalog.cases.get(methodName)) is not None:
            program.adopt_running_program()  # A script's classes precede its `TestProgram`.
            self._ttk_case = with_known_failures(case, partial(self._ttk_spellings, case))
            self._ttk_take(case.variant)

    def run(self, result: unittest.TestResult | None = None) -> unittest.TestResult | None:
        """Runs this test inside the guards, reports its verdict to `result`, and returns `result`.

        Args:
            result: The result to report to. By default a new result is made.

        Example:
            result = TestRelu("test_clears_negatives_size_8").run()
            assert result.wasSuccessful()
        """
        if result is None:
            result = self.defaultTestResult()
            result.startTestRun()
            try:
                return TestCase.run(self, result)
            finally:
                result.stopTestRun()
        self._ttk_run(self._ttk_test(result), result)
        return result

    def debug(self) -> None:
        """Runs this test without a result, so that its first problem reaches the caller.

        Example:
            TestRelu("test_clears_negatives_size_8").debug()
        """
        test = self._ttk_test()
        engine.debug(test, choose_executor(test.case, self._ttk_executor))

    def _ttk_run(self, test: MethodTest, result: unittest.TestResult) -> None:
        """Runs and reports `test`. A child replaces this method on the instance that it runs."""
        run_and_report(test, result, self._ttk_executor)

    def _ttk_test(self, result: object = None) -> MethodTest:
        """Presents this instance to the engine."""
        return MethodTest(self, self._ttk_bound_case(), super().run, result)

    def _ttk_bound_case(self) -> Case:
        if self._ttk_case is None:
            raise ValueError(f"{type(self).__name__} has no test named {self._testMethodName}")
        return self._ttk_case

    # The other base classes refine the methods below.

    @classmethod
    def _ttk_scope(cls) -> Scope:
        return Scope(_devices.names(), backends.mode_for(cls.__module__))

    @classmethod
    def _ttk_make_device_classes(cls) -> Mapping[str, type]:
        return {}

    def _ttk_take(self, variant: Variant) -> None:
        self._ttk_show(variant)

    def _ttk_spellings(self, case: Case) -> list[str]:
        """Returns the ids by which a known failure may name this variant or its source."""
        cls, source = type(self), case.source
        as_written = [str(source)]
        if self._ttk_template is not None:
            as_written.append(f"{self._ttk_template.__qualname__}.{source.name}")
        spellings = [self.id()]
        for module, owner in all_names(cls):
            names = [f"{owner}.{case.name}", f"{owner}.{source.name}", *as_written]
            spellings += [f"{module}.{owner}.{case.name}", *names]
            spellings += [f"{id_prefix(module)}.{name}" for name in names]
        return spellings

    @classmethod
    def _ttk_enter_child(cls, assignment: Assignment) -> None:
        """Prepares the class in a rank or an isolated process, before the class's fixtures run."""
        cls._ttk_needs_class_fixtures = True
