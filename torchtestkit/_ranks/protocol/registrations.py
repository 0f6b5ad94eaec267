"""Gives a child the guards and the tracked state that third parties registered in the runner.

Functions cannot be sent, so a child gets most registrations by repeating an import or loading the
same plugins. A registration that was made later, as from a pytest hook, is repeated from the names
of its functions. If those functions cannot be imported by name, the test is an error.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ..._base.errors import UsageError
from ..._base.module_files import ModuleFile, module_file
from ..._execution import plugins
from ..._processes.channel import Message

Registered = plugins.RegisteredGuard | plugins.State


def modules_to_import() -> list[ModuleFile]:
    return [each.origin.module for each in _registered() if each.origin.module is not None]


def describe() -> list[Message]:
    """Describes, in the runner, each third-party registration for a child to repeat."""
    return [
        {
            "name": each.name,
            "line": each.origin.line,
            "text": str(each),
            "functions": list(map(_reference, _functions(each))),
        }
        for each in _registered()
    ]


def require(described: list[Message], load: Callable[[ModuleFile], object]) -> None:
    """Repeats in a child each registration that is still missing after the fixtures have run."""
    plugins.load()
    for wanted in described:
        if _has(wanted):
            continue
        if not all(wanted["functions"]):
            raise UsageError(
                f"A child process cannot repeat {wanted['text']}. Register it at the top level of "
                "a module, or give it functions that are defined there."
            )
        functions = [
            operator.attrgetter(name)(load(ModuleFile(*module)))
            for module, name in wanted["functions"]
        ]
        if _has(wanted):  # One of those imports has made the registration.
            continue
        name, origin = wanted["name"], plugins.Origin(wanted["line"])
        if len(functions) == 1:
            plugins.others_guards.append(plugins.RegisteredGuard(name, functions[0], origin))
        else:
            plugins.others_states[name] = plugins.State(name, functions[0], functions[1], origin)


def _registered() -> Iterator[Registered]:
    yield from plugins.others_guards
    yield from plugins.others_states.values()


def _has(wanted: Message) -> bool:
    return any((wanted["name"], wanted["line"]) == (r.name, r.origin.line) for r in _registered())


def _functions(registered: Registered) -> list[Any]:
    if isinstance(registered, plugins.State):
        return [registered.get, registered.set]
    return [registered.guard]


def _reference(function: Any) -> tuple[ModuleFile, str] | None:
    """Returns the module and the dotted name under which `function` can be imported."""
    try:
        module, name = sys.modules[function.__module__], function.__qualname__
        file = module_file(vars(module))
        return (file, name) if file and operator.attrgetter(name)(module) == function else None
    except (AttributeError, KeyError):
        return None
