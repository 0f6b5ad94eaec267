"""Folds the axes of a class's tests, or of one function, into cases with unique ids."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import Any

import torch

from .._base.errors import UsageError
from . import arguments, misuse, selection
from .attach import Mark, is_decorated_by_others, marks_by_class, marks_on
from .axes import (
    MARKS_OF,
    Axis,
    Compilation,
    Devices,
    Dtypes,
    Parametrize,
    PytestParametrize,
    WorldSizes,
    axis_over,
)
from .case import Case, Obstacle, Source
from .pytest_style import Indirect, marks_of
from .rules import Rule
from .variant import Variant

COMPILED = {"off": (False,), "only": (True,), "both": (False, True)}
"""For each mode of `TORCHTESTKIT_COMPILE`, this says whether each variant is compiled."""


@dataclass(frozen=True)
class Scope:
    """Holds what a class and the switches add to a test's own marks."""

    known_devices: Collection[str]
    compile: str
    devices: Sequence[str] | None = None
    """These are the selected device types, or `None` for a class that is not device-generic."""
    has_ranks: bool = False
    device_rules: Callable[[str], Sequence[Rule]] = lambda test: ()
    """This function takes a test's name in the source, and returns the rules that devices add."""
    amend: Callable[[Case], Case] | None = None
    """This function has the last word on each case, before the case's id is checked."""


def expand(cls: type, names: Iterable[str], scope: Scope) -> dict[str, list[Case]]:
    """Maps each name to its cases. Every name gets a case, if only to say what is wrong."""
    families: dict[str, list[Case]] = {}
    sources_by_id: dict[str, Source] = {}
    for name in names:
        levels = _levels(cls, name, scope)
        source = Source(cls.__name__, name, getattr(cls, name), levels, scope.device_rules(name))
        try:
            families[name] = _expand_source(cls, source, scope)
            _claim_ids(families[name], sources_by_id)
        except UsageError as error:
            families[name] = [_stand_in(source, Obstacle(f"{source}: {error}", is_error=True))]
    # A stand-in takes its source's name, which another test may be using as an id.
    for name, (first, *_) in families.items():
        if first.obstacle and (other := sources_by_id.get(name)) and other is not first.source:
            clash = Obstacle(f"{other}: its id {name} is another test's name. Rename one.", True)
            families[other.name] = [_stand_in(other, clash)]
    return families


def expand_function(source: Source, scope: Scope) -> list[Case]:
    """Returns the cases of a pytest function, or one case that says what is wrong with it."""
    try:
        _claim_ids(cases := _expand_source(None, source, scope), {})
    except UsageError as error:
        return [_stand_in(source, Obstacle(f"{source}: {error}", is_error=True))]
    return cases


def _levels(cls: type, name: str, scope: Scope) -> list[Sequence[Mark]]:
    """Returns the marks of a method, and then those of its class and of each base."""
    function, of_pytest = getattr(cls, name), partial(marks_of, has_ranks=scope.has_ranks)
    return [
        (*marks_on(function), *of_pytest(function)),
        *marks_by_class(cls, name),
        *(of_pytest(base) for base in _marked_for_pytest(cls)),
    ]


def _marked_for_pytest(cls: type) -> list[type]:
    return [b for b in cls.__mro__ if "pytestmark" in vars(b)] if hasattr(cls, "pytestmark") else []


def _arguments(
    cls: type | None, source: Source, scope: Scope
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns the keywords that the kit passes to the body, and the fixtures that it needs."""
    offered = [name for mark in _parametrized(source) for name in mark.names]
    if scope.devices is not None and not _is_a_pytest_parameter("device", source):
        offered.append("device")
    offered += ["dtype"] if source.nearest(Dtypes) else []
    keywords = misuse.keywords_taken(source, offered)
    if cls is None:  # pytest passes a function the arguments that have no default.
        return tuple(name for name in keywords if misuse.is_optional(source, name)), ()
    fixtures = [name for mark in source.marks if isinstance(mark, Indirect) for name in mark.names]
    if not is_decorated_by_others(source.function):  # A decorator may supply arguments itself.
        for name in misuse.arguments_needed(source):
            if name in ("rank", "world_size") and scope.has_ranks and name not in offered:
                keywords += (name,)
            elif name not in offered:
                fixtures.append(name)
    return keywords, tuple(dict.fromkeys(fixtures))


def _is_a_pytest_parameter(name: str, source: Source) -> bool:
    return any(isinstance(mark, PytestParametrize) and name in mark.names for mark in source.marks)


def _expand_source(cls: type | None, source: Source, scope: Scope) -> list[Case]:
    misuse.check_marks(source, scope.known_devices)
    parametrized = _parametrized(source)
    keywords, fixtures = _arguments(cls, source, scope)
    for mark in parametrized:
        if isinstance(mark, PytestParametrize) and not mark.values:  # pytest skips such a test.
            return [_stand_in(source, Obstacle(f"has no values for {mark.names[0]}", False))]

    devices = _devices(source, scope)
    compiled = _compiled(source, scope)
    ranks = _world_size_axes(cls, source, scope)
    if isinstance(devices, Obstacle):
        return [_stand_in(source, devices)]
    if isinstance(compiled, Obstacle):
        return [_stand_in(source, compiled)]

    parameters = [mark.axis(devices) for mark in parametrized]
    grids = [[*_device_axes(source, device), *ranks, compiled] for device in devices]
    for grid in grids:
        if empty := next((axis for axis in parameters + grid if not axis.size), None):
            device = devices[0] if len(devices) == 1 else None
            return [_stand_in(source, _empty(source, empty.label), device)]
    _check_size(parameters, grids)

    # Only parameters make a fold long, so the few other choices are combined once.
    tails = [tail for grid in grids for tail in _fold(grid)]
    cases = []
    for head, values in _fold(parameters):
        keys = [key for key in values if key.startswith(MARKS_OF)]
        marks = tuple(mark for key in keys for mark in values.pop(key))
        params = MappingProxyType(values)
        # `@parametrize("dtype", ...)` must reach `self.dtype` and the rules, as `@dtypes` does.
        implied = {"dtype": values["dtype"]} if isinstance(values.get("dtype"), torch.dtype) else {}
        if scope.has_ranks and not ranks:
            implied["world_size"] = arguments.world_size(values["world_size"])
        for tail, fields in tails:
            name, variant = source.name + head + tail, Variant(params, **implied, **fields)
            cases.append(Case(name, variant, source, keywords, None, (), fixtures, marks))
    if isinstance(kept := selection.by_dtype(cases), Obstacle):
        return [_stand_in(source, kept, devices[0] if len(devices) == 1 else None)]
    cases = kept
    if scope.amend is not None:
        cases = list(map(scope.amend, cases))
    if source.name == "runTest" and [case.name for case in cases] != ["runTest"]:
        raise UsageError(
            'runners cannot find its variants. Give it a name that starts with "test".'
        )
    return cases


def _fold(axes: Sequence[Axis]) -> Iterator[tuple[str, dict[str, Any]]]:
    for choices in itertools.product(*(axis.choices() for axis in axes)):
        text = ""
        values: dict[str, Any] = {}
        for suffix, chosen in choices:
            text += suffix
            values.update(chosen)
        yield text, values


def _parametrized(source: Source) -> list[Parametrize]:
    """Returns the `@parametrize` marks from top to bottom, as the file reads.

    A method's mark replaces its class's mark for the same names.
    """
    kept: list[Parametrize] = []
    for level in source.levels:
        nearer = {mark.names for mark in kept}
        kept[:0] = [m for m in level if isinstance(m, Parametrize) and m.names not in nearer]
    return kept


def _devices(source: Source, scope: Scope) -> Sequence[str | None] | Obstacle:
    mark, dtypes = source.nearest(Devices), source.nearest(Dtypes)
    if scope.devices is None:
        for needy in (mark, dtypes if dtypes and dtypes.by_device else None):
            if needy:
                raise UsageError(f"{needy.spelling} names a device, so it needs a DeviceTestCase.")
        return [None]
    if mark is None:
        return scope.devices
    if not mark.types:
        return _empty(source, "device")
    return [device for device in scope.devices if device in mark.types] or Obstacle(
        f"runs on {', '.join(mark.types)} alone; this run has {', '.join(scope.devices)}", False
    )


def _device_axes(source: Source, device: str | None) -> list[Axis]:
    axes = [axis_over("device", [device], "_{}".format)] if device else []
    return [*axes, mark.axis(device)] if (mark := source.nearest(Dtypes)) else axes


def _world_size_axes(cls: type | None, source: Source, scope: Scope) -> list[Axis]:
    mark = source.nearest(WorldSizes)
    if mark and not scope.has_ranks:
        raise UsageError(f"{mark.spelling} needs a MultiProcessTestCase.")
    if mark or not scope.has_ranks:
        return [mark.axis()] if mark else []
    if _is_a_pytest_parameter("world_size", source):
        return []  # As under DeepSpeed's harness, the parameter is the number of ranks.
    given = getattr(cls, "world_size", None)
    if isinstance(given, list | tuple):
        return [WorldSizes(tuple(dict.fromkeys(map(arguments.world_size, given)))).axis()]
    return [axis_over("world_size", [arguments.world_size(given)], lambda size: "")]


def _compiled(source: Source, scope: Scope) -> Axis | Obstacle:
    modes: Sequence[bool] = COMPILED[scope.compile]
    if mark := source.nearest(Compilation):
        if scope.compile == "only" and not mark.always:
            return Obstacle(f"is never compiled: {mark.reason}", is_error=False)
        modes = sorted({*modes, True} if mark.always else {False})
    return axis_over("compiled", modes, lambda compiled: "_compiled" if compiled else "")


def _empty(source: Source, label: str) -> Obstacle:
    # A list is often empty for the very reason that its test is skipped, such as a missing library.
    text = f"{source}: its {label} axis is empty, so it would never run. Give it values or skip it."
    return Obstacle(text, is_error=True, yields_to_skip=True)


def _check_size(parameters: list[Axis], grids: list[list[Axis]]) -> None:
    total = sum(math.prod(axis.size for axis in parameters + grid) for grid in grids)
    if total > arguments.MAX_VARIANTS:
        sizes = [f"{a.label} ({a.size:,})" for a in parameters + grids[0] if a.size > 1]
        sizes += [f"device ({len(grids)})"] if grids[1:] else []
        raise UsageError(
            f"{' x '.join(sizes)} makes {total:,} variants; the limit is "
            f"{arguments.MAX_VARIANTS:,}. Drop values, or draw them with hypothesis."
        )


def _claim_ids(cases: list[Case], sources_by_id: dict[str, Source]) -> None:
    own: dict[str, Case] = {}
    for case in cases:
        if case.name in own:
            first, second = dict(own[case.name].variant.params), dict(case.variant.params)
            raise UsageError(
                f"{first} and {second} both get the id {case.name}. "
                "Tell them apart with @parametrize(..., ids=[...])."
            )
        if case.name in sources_by_id and not case.obstacle:
            other = sources_by_id[case.name]
            raise UsageError(f"its id {case.name} is also an id of {other}. Rename one.")
        own[case.name] = case
    if not cases[0].obstacle:
        sources_by_id.update(dict.fromkeys(own, cases[0].source))


def _stand_in(source: Source, obstacle: Obstacle, device: str | None = None) -> Case:
    return Case(source.name, Variant(device=device), source, obstacle=obstacle)
