"""What the suites for operators, modules and optimizers have in common."""

from __future__ import annotations

import dataclasses
import unittest
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Protocol, TypeVar

import torch

from .._base.errors import UsageError
from .._compile import backends
from .._numerics.derivatives import outside_inference_mode
from .._numerics.precision import full_precision
from .._outcomes.tracebacks import add_note
from .._suites.rules import Rule, reason_for_exemption
from .._values.compare import Options, render
from .._values.compare.options import EXACT
from .._variants.axes import Compilation
from .._variants.case import Case, Obstacle
from .._variants.expansion import Scope
from .._variants.rules import Tolerance
from .device import DeviceTestCase


class Trial(Protocol):
    def where(self, error: Exception | None) -> str:
        """Says what was being checked, and in which part of it `error` arose."""


T = TypeVar("T", bound=Trial)


class SuiteTestCase(DeviceTestCase):
    """The base of the classes whose subclasses inherit a whole suite."""

    __test__ = False

    exemptions: ClassVar[Mapping[str, str]] = {}
    """The rules that do not fit, each with the reason that its skip will show. A rule's name is
    that of its test, without `test_`."""

    @classmethod
    def _ttk_scope(cls) -> Scope:
        tests = [name for name in dir(cls) if name.startswith("test")]

        def exempted(case: Case) -> Case:
            reason = reason_for_exemption(cls.exemptions, case.source.name, tests)
            obstacle = Obstacle(f"is exempt: {reason}", is_error=False)
            return dataclasses.replace(case, obstacle=obstacle) if reason else case

        return dataclasses.replace(super()._ttk_scope(), amend=exempted if cls.exemptions else None)

    def _ttk_hold(self, rule: Rule[T], trials: Callable[[], Iterable[T]]) -> None:
        """Fails at the first trial that breaks the rule, and skips if none gave it any work."""

        def run() -> bool:
            was_checked = False
            for trial in trials():
                try:
                    found = rule.check(trial)
                except (UsageError, unittest.SkipTest):
                    raise
                except Exception as error:
                    add_note(error, rule.explain(trial.where(error)))
                    raise
                if found:
                    self.fail(rule.explain(f"{trial.where(None)}\n{render(found)}"))
                was_checked |= found is not None
            return was_checked

        with full_precision(), outside_inference_mode(), torch.enable_grad():
            if not self._ttk_untraced(run):
                self.skipTest(rule.idle)

    def _ttk_untraced(self, function: Callable[[], Any]) -> Any:
        """Calls `function` uncompiled, since it makes samples and judges results."""
        return torch.compiler.disable(function)() if self._ttk_compiles else function()

    def _ttk_skip_if_never_compiled(self) -> None:
        """A test that compiles by itself does so in its eager variant too, which no mark stops."""
        mark = self._ttk_bound_case().source.nearest(Compilation)
        if mark is not None and not mark.always:
            self.skipTest(f"is never compiled: {mark.reason}")

    def _ttk_backend(self) -> str:
        """Returns the backend for a test that compiles by itself, or skips that test."""
        self._ttk_skip_if_never_compiled()
        backends.require(self._ttk_variant.device, self.id())
        return backends.backend_for(self._ttk_variant.device)

    def _ttk_exactly(self) -> Options:
        """Returns the options for results that should not differ at all.

        Only a `@tolerance` on the test method itself loosens them. A mark on the class is meant
        for accuracy, and must not excuse a race or a mutation.
        """
        case = self._ttk_bound_case()
        own = [rule for rule in case.rules(Tolerance) if rule in case.source.levels[0]]
        return Options(equal_nan=True, override=(own[0].atol, own[0].rtol) if own else EXACT)

    @contextmanager
    def _ttk_misuse_named(self) -> Iterator[None]:
        """Puts the class's name before a `UsageError` about one of its members."""
        try:
            yield
        except UsageError as error:
            raise UsageError(f"{self._ttk_bound_case().source.owner}.{error}") from None
