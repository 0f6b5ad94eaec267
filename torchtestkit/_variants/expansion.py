"""Folds the axes of a class's tests into cases with unique ids."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import torch

from .._base.errors import UsageError
from . import arguments, misuse
from .attach import marks_by_class, marks_on
from .axes import Axis, Compilation, Devices, Dtypes, Parametrize, WorldSizes, axis_over
from .case import Case, Obstacle, Source
from .rules import Rule
from .variant import Variant

_COMPILED = {"off": (False,), "only": (True,), "both": (False, True)}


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
        function = getattr(cls, name)
        levels = [marks_on(function), *marks_by_class(cls, name)]
        source = Source(cls.__name__, name, function, levels, scope.device_rules(name))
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


def _expand_source(cls: type, source: Source, scope: Scope) -> list[Case]:
    misuse.check_marks(source, scope.known_devices)
    misuse.check_no_pytest_parametrize(source.function, *cls.__mro__)
    parametrized = _parametrized(source)
    offered = [name for mark in parametrized for name in mark.names]
    offered += ["device"] if scope.devices is not None else []
    offered += ["dtype"] if source.nearest(Dtypes) else []
    keywords = misuse.keywords_taken(source, offered)

    devices = _devices(source, scope)
    compiled = _compiled(source, scope)
    ranks = _world_size_axes(cls, source, scope)
    if isinstance(devices, Obstacle):
        return [_stand_in(source, devices)]
    if isinstance(compiled, Obstacle):
        return [_stand_in(source, compiled)]

    parameters = [mark.axis() for mark in parametrized]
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
        params = MappingProxyType(values)
        # `@parametrize("dtype", ...)` must reach `self.dtype` and the rules, as `@dtypes` does.
        implied = {"dtype": values["dtype"]} if isinstance(values.get("dtype"), torch.dtype) else {}
        cases += [
            Case(source.name + head + tail, Variant(params, **implied, **fields), source, keywords)
            for tail, fields in tails
        ]
    if scope.amend is not None:
        cases = list(map(scope.amend, cases))
    if source.name == "runTest" and [case.name for case in cases] != ["runTest"]:
        raise UsageError(
            'runners cannot find its variants. Give it a name that starts with "test".'
        )
    return cases


def _fold(axes: Sequence[Axis]) -> Iterator[tuple[str, dict[str, Any]]]:
    for choices in itertools.product(*(axis.choices() for axis in axes)):
        text, values = "", dict[str, Any]()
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


def _world_size_axes(cls: type, source: Source, scope: Scope) -> list[Axis]:
    mark = source.nearest(WorldSizes)
    if mark and not scope.has_ranks:
        raise UsageError(f"{mark.spelling} needs a MultiProcessTestCase.")
    if mark or not scope.has_ranks:
        return [mark.axis()] if mark else []
    try:
        size = arguments.count(getattr(cls, "world_size", None))
    except UsageError as error:
        raise UsageError(f"world_size {error} Write it as in world_size = 2.") from None
    return [axis_over("world_size", [size], lambda size: "")]


def _compiled(source: Source, scope: Scope) -> Axis | Obstacle:
    modes: Sequence[bool] = _COMPILED[scope.compile]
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
