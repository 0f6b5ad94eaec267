"""Makes the variants of pytest's functions, and gives each item that the engine runs its case."""

from __future__ import annotations

import dataclasses
import re
import unittest
from collections.abc import Generator, Iterator
from functools import partial
from types import MappingProxyType
from typing import Any

import pytest
import torch

from .. import _devices, _expect
from .._base.kit_class import is_kit_class
from .._ci.known_failures.reading import with_known_failures
from .._compile import backends
from .._unittest import adoption
from .._variants import selection
from .._variants.attach import Mark, marks_by_class, marks_on
from .._variants.axes import Devices, Dtypes, Parametrize, WorldSizes
from .._variants.case import Case, Obstacle, Source
from .._variants.expansion import Scope, expand_function
from .._variants.variant import Variant
from . import _internals
from ._collection import case_of_node
from ._methods import MethodWithFixtures
from ._shards import id_of_node
from ._wrappers import result_of

CASE = "_ttk_case"
"""This names the parameter that carries a case to its item, and the attribute that keeps it."""
SUPPLIED = "_ttk_supplied"
"""This parameter lists the arguments whose values are the kit's to give."""


class Variants:
    def __init__(self, *, adopts: bool) -> None:
        self._adopts = adopts
        self._only_cases: dict[tuple[object, str], Case] = {}
        """These are the marked functions that need no parameter, by their parent and name."""

    @pytest.hookimpl(hookwrapper=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> Generator[None, Any, None]:
        """Adds the kit's axes after all others, and hides the kit's arguments from other hooks."""
        case: Case | None = getattr(metafunc.function, CASE, None)
        source = case.source if case else self._source(metafunc)
        if source is None:
            yield
            return
        claimed, wanted = _claimed(source, case, metafunc), metafunc.fixturenames
        for name in claimed:
            _internals.forget_fixture(metafunc, name)
        supplied = [name for name in claimed if name in wanted]
        wanted[:] = [name for name in wanted if name not in supplied]
        outcome = yield
        wanted += supplied
        if outcome.excinfo is None:
            if not case and not source.is_adopted and _internals.has_no_value(metafunc, "device"):
                supplied = list(dict.fromkeys([*supplied, "device"]))
            cases = [case] if case else _expand(source, metafunc, supplied)
            self._parametrize(metafunc, cases, supplied)

    def _source(self, metafunc: pytest.Metafunc) -> Source | None:
        """Returns `None` for a function to which the kit adds no variant and no rule."""
        cls, name, module = metafunc.cls, metafunc.definition.name, metafunc.module
        levels = [marks_on(metafunc.function), *_marks_of_classes(metafunc.definition)]
        if any(levels):
            _expect.take_over(module)
        elif not self._adopts or backends.mode_for(module.__name__) == "off":
            return None
        owner = (cls or module).__name__
        return Source(owner, name, metafunc.function, levels, is_adopted=not any(levels))

    def _parametrize(self, metafunc: pytest.Metafunc, cases: list[Case], names: list[str]) -> None:
        own_name = metafunc.definition.name
        ids = [case.name.removeprefix(own_name)[1:] or _internals.NO_ID for case in cases]
        if ids == [_internals.NO_ID] and not names:
            self._only_cases[metafunc.definition.parent, own_name] = cases[0]
            return
        # The values are filled in at set-up, since a rank has a number and a device of its own.
        rows = [(case, names, *[None] * len(names)) for case in cases]
        metafunc.fixturenames += [CASE, SUPPLIED]
        metafunc.parametrize([CASE, SUPPLIED, *names], rows, ids=ids)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Generator[None, Any, None]:
        """Adds twins to an adopted `unittest` class, which pytest does not parametrize."""
        cls = collector.obj if self._adopts and isinstance(collector, pytest.Class) else object
        if not issubclass(cls, unittest.TestCase) or is_kit_class(cls):
            yield
            return
        adoption.add_twins(cls)
        if (report := result_of((yield))) is not None:
            report.result[:] = [n for n in report.result if adoption.is_wanted(cls, n.name)]

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if not isinstance(item, pytest.Function) or is_kit_class(item.cls) or CASE in vars(item):
            return
        parameters = getattr(getattr(item, "callspec", None), "params", {})
        case = parameters.get(CASE) or self._only_cases.get((item.parent, item.originalname))
        if case is None and self._adopts:
            case = _adopted(item)
        elif case is not None and case.source.is_adopted and CASE in parameters:
            _hide_the_kits_parameters(item)
        if case is not None:
            setattr(item, CASE, case)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, None]:
        """Shows each twin to other hooks under its eager name, except to `-k`.

        Some conftests drop every test with "compile" in its name, and others skip tests by name.
        """
        cases = {item: case_of_node(item) for item in items}
        twins = {item: item.name for item, case in cases.items() if case and case.variant.compiled}
        for item, name in twins.items():
            item.extra_keyword_matches.add(name)
            item.name = _eager(name)
        yield
        for item, name in twins.items():
            item.name = name


def case_to_run(item: pytest.Item) -> Case | None:
    """Returns the case of an item whose phases the kit surrounds. Other items run themselves."""
    if isinstance(item, MethodWithFixtures):
        return item.instance._ttk_case  # type: ignore[no-any-return]
    if (case := vars(item).get(CASE)) is None:
        return None
    if not case.known_patterns:  # The item may have been tried before.
        case = _selected_by_dtype(_with_pytests_parameters(case, item))
        setattr(item, CASE, case := with_known_failures(case, partial(_spellings, item, case)))
    return case


def _marks_of_classes(node: Any) -> Iterator[tuple[Mark, ...]]:
    """Yields the marks of each class that encloses `node`, the innermost first."""
    while isinstance(parent := node.parent, pytest.Class):
        yield from marks_by_class(parent.obj, node.name)
        node = parent


def _hide_the_kits_parameters(item: pytest.Function) -> None:
    """An adopted test, or its conftest, may read every parameter that the item has."""
    for name in (CASE, SUPPLIED):
        del item.callspec.params[name]
    item.fixturenames = [name for name in item.fixturenames if name not in (CASE, SUPPLIED)]


def _with_pytests_parameters(case: Case, item: pytest.Item) -> Case:
    """Lets a rule's `when=` and `dtype=` see the values of `pytest.mark.parametrize` too."""
    given = getattr(getattr(item, "callspec", None), "params", {})
    if not (theirs := given.keys() - {CASE, SUPPLIED, *given.get(SUPPLIED, ())}):
        return case
    params = {name: value for name, value in given.items() if name in theirs}
    dtype = params.get("dtype")
    variant = dataclasses.replace(
        case.variant,
        params=MappingProxyType({**params, **case.variant.params}),
        dtype=dtype if isinstance(dtype, torch.dtype) else case.variant.dtype,
    )
    return dataclasses.replace(case, variant=variant)


def _selected_by_dtype(case: Case) -> Case:
    """pytest has made the item already, so a dtype that the run leaves out becomes a skip."""
    if case.source.is_adopted or case.obstacle:
        return case
    kept = selection.by_dtype([case])
    return dataclasses.replace(case, obstacle=kept) if isinstance(kept, Obstacle) else case


def _claimed(source: Source, case: Case | None, metafunc: pytest.Metafunc) -> list[str]:
    """Returns the names that mean the variant's values, even if a fixture has such a name.

    A mark that says nothing of devices leaves `device` to the project's own fixture.
    """
    if case is not None:
        variant = case.variant
        axes = {"device": variant.device, "dtype": variant.dtype, "rank": variant.world_size}
        axes["world_size"] = variant.world_size
        names = [*variant.params, *(name for name, value in axes.items() if value is not None)]
    else:
        names = [n for mark in source.marks if isinstance(mark, Parametrize) for n in mark.names]
        for mark in source.marks:
            if isinstance(mark, Devices | Dtypes | WorldSizes) or mark.devices_named():
                names.append("device")
        names += ["dtype"] * bool(source.nearest(Dtypes))
        names += ["rank", "world_size"] * bool(source.nearest(WorldSizes))
    theirs = _parametrized_by_pytest(metafunc)
    return [name for name in dict.fromkeys(names) if name not in theirs]


def _parametrized_by_pytest(metafunc: pytest.Metafunc) -> set[str]:
    marks = metafunc.definition.iter_markers("parametrize")
    given = [mark.args[0] if mark.args else mark.kwargs.get("argnames", ()) for mark in marks]
    return {n.strip() for each in given for n in (each.split(",") if type(each) is str else each)}


def _expand(source: Source, metafunc: pytest.Metafunc, supplied: list[str]) -> list[Case]:
    mode = backends.mode_for(metafunc.module.__name__)
    if source.is_adopted:
        return adoption.cases_of(source, mode)
    if clashes := _parametrized_by_pytest(metafunc) & _given_by_marks(source):
        text = f'{source}: "{min(clashes)}" would be passed twice. Keep one of its two marks.'
        return [Case(source.name, Variant(), source, obstacle=Obstacle(text, is_error=True))]
    names_devices = source.nearest(Devices) or any(mark.devices_named() for mark in source.marks)
    devices = _devices.selected() if "device" in supplied or names_devices else None
    has_ranks = source.nearest(WorldSizes) is not None
    return expand_function(source, Scope(_devices.names(), mode, devices, has_ranks))


def _given_by_marks(source: Source) -> set[str]:
    names = {n for mark in source.marks if isinstance(mark, Parametrize) for n in mark.names}
    axes = {"device": Devices, "dtype": Dtypes, "world_size": WorldSizes}
    return names | {name for name, kind in axes.items() if source.nearest(kind)}


def _adopted(item: pytest.Function) -> Case:
    if item.cls is not None and issubclass(item.cls, unittest.TestCase):
        return adoption.case_of_method(item.cls, item.name)
    owner = getattr(item.cls or item.module, "__name__", "")
    source = Source(owner, item.originalname, item.function, [], is_adopted=True)
    return Case(source.name, Variant(), source)


def _eager(name: str) -> str:
    """Takes the last `compiled` out of a twin's name, with the separator or brackets it brought."""
    return re.sub(r"(\[compiled]|[-_]compiled)(?!.*compiled)", "", name)


def _spellings(item: pytest.Item, case: Case) -> list[str]:
    """Returns the ids by which a known failure may name this item, or the test that it is of."""
    names = {item.name, case.source.name}
    if case.variant.compiled:
        names.add(_eager(item.name))
    nodes = [f"{item.parent.nodeid}::{name}" for name in names]  # type: ignore[union-attr]
    ids = [id_of_node(item.config, node) for node in nodes]
    return [*nodes, *ids, *(f"{case.source.owner}.{name}" for name in names)]
