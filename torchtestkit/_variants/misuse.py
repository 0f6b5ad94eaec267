"""Finds marks that do not fit their test or its class. Callers add the test's name to errors."""

from __future__ import annotations

import contextlib
import inspect
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from .._base.errors import UsageError, suggest
from .attach import is_decorated_by_others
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


def check_no_pytest_parametrize(*holders: object) -> None:
    for holder in holders:
        marks: Any = getattr(holder, "pytestmark", ())
        for mark in marks if isinstance(marks, list | tuple) else [marks]:
            if getattr(mark, "name", None) == "parametrize":
                raise UsageError(
                    "pytest.mark.parametrize has no effect on a unittest class. Write "
                    '@torchtestkit.parametrize("name", [...]).'
                )


def keywords_taken(source: Source, offered: Sequence[str]) -> tuple[str, ...]:
    """Returns the `offered` keywords that the body takes.

    The body must take every parameter that a `@parametrize` on the method itself gives.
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
        for name in mark.names if isinstance(mark, Parametrize) else ():
            if name not in names:
                raise UsageError(
                    f'@parametrize gives "{name}", which the signature ({", ".join(names)}) '
                    "lacks. Add it there; a decorator in between needs functools.wraps."
                )
    if hidden is None and not is_decorated_by_others(source.function):
        for parameter in parameters[0 if inspect.ismethod(source.function) else 1 :]:
            needed = parameter.default is parameter.empty
            if needed and parameter.kind is not parameter.VAR_POSITIONAL:
                _check_supplied(parameter.name, offered)
    return tuple(name for name in offered if name in names)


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


def _check_supplied(name: str, offered: Sequence[str]) -> None:
    if name not in offered:
        hint = _HOW_TO_SUPPLY.get(
            name, f'Add @parametrize("{name}", [...]); a unittest method cannot take a fixture.'
        )
        raise UsageError(f'nothing supplies its argument "{name}". {hint}')
