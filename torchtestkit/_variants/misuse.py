"""Finds marks that do not fit their test or its class. Callers add the test's name to errors."""

from __future__ import annotations

import contextlib
import inspect
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any
from unittest import mock

from .._base.errors import UsageError, suggest
from .axes import Compilation, Devices, Dtypes, Parametrize, WorldSizes
from .case import Source
from .rules import Misuse, Timeout

_HOW_TO_SUPPLY = {
    "device": "Derive the class from DeviceTestCase.",
    "dtype": "Add @dtypes(...).",
}


def check_marks(source: Source, known_devices: Collection[str]) -> None:
    for mark in source.marks:
        if isinstance(mark, Misuse):
            raise UsageError(f"{mark.spelling} {mark.problem}")
        for device in mark.devices_named():
            if device not in known_devices:
                raise UsageError(
                    f'{mark.spelling} got "{device}", which names no device type. '
                    + suggest(device, known_devices)
                )
    for level in source.levels:
        for kind in (Dtypes, Devices, WorldSizes, Compilation, Timeout):
            if len(twins := [mark.spelling for mark in level if isinstance(mark, kind)]) > 1:
                raise UsageError(f"{twins[0]} and {twins[1]} contradict each other. Keep one.")
        names = Counter(n for mark in level if isinstance(mark, Parametrize) for n in mark.names)
        for name, times in names.items():
            if times > 1:
                raise UsageError(f'@parametrize gives "{name}" twice. Keep one.')


def keywords_taken(source: Source, offered: Sequence[str]) -> tuple[str, ...]:
    """Returns the `offered` keywords that the body takes.

    The body must take every parameter that a `@parametrize` on the method itself gives. A parameter
    of `pytest.mark.parametrize` may be for a fixture instead.
    """
    for name, times in Counter(offered).items():
        if times > 1:
            better = {"device": "@devices", "dtype": "@dtypes"}.get(name, "one @parametrize")
            raise UsageError(f'"{name}" would be passed twice. Give it with {better} alone.')
    hidden = _hidden_by_a_wrapper(source.function)
    parameters = list(inspect.signature(hidden or source.function).parameters.values())
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return tuple(offered)
    names = [parameter.name for parameter in parameters]
    for mark in source.levels[0]:
        for name in mark.names if type(mark) is Parametrize else ():
            if name not in names:
                raise UsageError(
                    f'@parametrize gives "{name}", which the signature ({", ".join(names)}) '
                    "lacks. Add it there; a decorator in between needs functools.wraps."
                )
    return tuple(name for name in offered if name in names)


def is_optional(source: Source, name: str) -> bool:
    parameter = inspect.signature(source.function).parameters.get(name)
    return parameter is None or parameter.default is not parameter.empty


def arguments_needed(source: Source) -> list[str]:
    """Returns the arguments of a method that have no default, other than `self` and its mocks."""
    function = source.function
    if _hidden_by_a_wrapper(function) is not None:
        return []
    parameters = list(inspect.signature(function).parameters.values())
    patches = getattr(function, "patchings", ())
    mocks = sum(not patch.attribute_name and patch.new is mock.DEFAULT for patch in patches)
    return [
        parameter.name
        for parameter in parameters[mocks + (not inspect.ismethod(function)) :]
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]


def _hidden_by_a_wrapper(function: Any) -> Any:
    """Finds the test under a wrapper that has taken its name, but not given it as `__wrapped__`.

    `parameterized.expand` makes such wrappers. Their own signature accepts anything.
    """
    wrapper = inspect.unwrap(function)
    if hasattr(wrapper, "__signature__"):  # It says what it takes, as that of `@given` does.
        return None
    for cell in getattr(wrapper, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # The cell is empty.
            inner = cell.cell_contents
            is_namesake = inspect.isfunction(inner) and inner.__qualname__ == wrapper.__qualname__
            if is_namesake and inner.__code__ is not wrapper.__code__:
                return inner
    return None


def not_supplied(source: Source, name: str) -> UsageError:
    """Returns the error for an argument that neither a mark nor a fixture gives."""
    hint = _HOW_TO_SUPPLY.get(
        name, f'Add @parametrize("{name}", [...]). If it is a fixture, only pytest can supply it.'
    )
    return UsageError(f'{source}: nothing supplies its argument "{name}". {hint}')
