"""Makes cases and twins for tests that know nothing of the kit, and runs a `unittest` one."""

from __future__ import annotations

import unittest
from functools import partial
from typing import Any

from .. import _settings
from .._base.overlay import Overlay
from .._ci.known_failures.reading import with_known_failures
from .._compile import backends
from .._execution.guards.seed import Generators, is_seeded_by_the_project, reseed
from .._execution.interfaces import Body
from .._execution.recorder import Recorder
from .._variants.case import Case, Source
from .._variants.expansion import COMPILED
from .._variants.variant import Variant
from .front_end import run_and_report
from .ids import id_of
from .method_test import MethodTest

_TWINS = "_ttk_twins"
"""In the attribute of this name, a class maps the name of each twin to that of its method."""

_left_by_fixtures: dict[str, Generators] = {}
"""This says how each module's own seeding, in its import or class fixtures, left the generators."""


def cases_of(source: Source, mode: str) -> list[Case]:
    return [
        Case(source.name + "_compiled" * compiled, Variant(compiled=compiled), source)
        for compiled in COMPILED[mode]
    ]


def add_twins(cls: Any) -> None:
    """Gives a plain `unittest` class a second name for each of its tests, if the run compiles."""
    if _TWINS in vars(cls) or _settings.current().compile == "off":
        return
    twins: dict[str, str] = {}
    if backends.mode_for(cls.__module__) != "off":
        for name in unittest.TestLoader().getTestCaseNames(cls):
            twin = f"{name}_compiled"
            while getattr(cls, twin, None) is not None:
                twin = f"{twin.removesuffix('_compiled')}_twin_compiled"
            twins[twin] = name
            Overlay(cls, twin, partial(_show, name))  # A subclass gets twins of its own.
    setattr(cls, _TWINS, twins)


def _show(name: str, overlay: Overlay, instance: object, to_loader: bool) -> object:
    return getattr(overlay.cls if instance is None else instance, name)


def twins_of(cls: type) -> dict[str, str]:
    return dict(vars(cls).get(_TWINS, {}))


def is_wanted(cls: type, name: str) -> bool:
    """Whether a test runs, which an eager one does not if the run has only compiled variants."""
    return _settings.current().compile != "only" or name not in vars(cls).get(_TWINS, {}).values()


def case_of_method(cls: type, name: str) -> Case:
    written = vars(cls).get(_TWINS, {}).get(name, name)
    source = Source(cls.__name__, written, getattr(cls, written, None), [], is_adopted=True)  # type: ignore[arg-type]
    return Case(name, Variant(compiled=written != name), source)


def adopt(test: Any) -> None:
    """Makes one instance of a plain `unittest` class run through the engine."""
    case = case_of_method(type(test), test._testMethodName)
    test._ttk_case = with_known_failures(case, partial(_spellings, test, case))
    test.run = partial(_run, test)


def note_seeding(module: str) -> None:
    """Is called after a module's import or its class fixtures, whose seed then beats the kit's."""
    if is_seeded_by_the_project():
        _left_by_fixtures[module] = Generators()


def _spellings(test: unittest.TestCase, case: Case) -> list[str]:
    ids = [test.id(), id_of(test), f"{case.source.owner}.{case.name}"]
    return [*ids, *(each.removesuffix(case.name) + case.source.name for each in ids)]


def _run(instance: Any, result: Any) -> Any:
    test = _AdoptedTest(instance, instance._ttk_case, partial(type(instance).run, instance), result)
    note_seeding(module := type(instance).__module__)
    test.generators = _left_by_fixtures.get(module)
    try:
        run_and_report(test, result, None)
    finally:
        reseed()  # The test's own seed must not be taken for that of the next class's fixtures.
    return result


class _AdoptedTest(MethodTest):
    generators: Generators | None = None
    """The test starts from these, if its project has seeded them."""

    def perform(self, body: Body, recorder: Recorder) -> None:
        if self.generators is not None:
            self.generators.restore()
        super().perform(body, recorder)
