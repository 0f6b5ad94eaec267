"""Registers one of the kit's own states, along with a policy for changes that no test made."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

from ...plugins import register_state
from .changes import UNKNOWN


def _nothing(before: Any, after: Any) -> Any:
    return before


def everything(before: Any, after: Any) -> Any:
    """As a policy's `excuse`, has a value put back without ever blaming a test."""
    return after


@dataclass(frozen=True)
class Policy:
    """Tells a test's own changes to one state from those that torch or an import made.

    `keep` and `excuse` each take the value before a test and the value after it. They return the
    first, with those changes applied that they recognise as torch's own.
    """

    keep: Callable[[Any, Any], Any] = _nothing
    """Picks changes that torch makes once and relies on. They stay, and no test is blamed."""
    excuse: Callable[[Any, Any], Any] = _nothing
    """Picks changes that torch makes but does not need. They are undone, and no test is blamed."""
    outlives_import: bool = True
    """Whether a change stays if a module made it on its first import, in the middle of a test."""
    shown: Callable[[Any], Any] = lambda value: value
    """Turns a value into what a user sees of it. A change in the rest of it is no leak."""
    label: str = "{name}[{key!r}]"
    """How a failure spells one entry of the value, if the value is a dict."""


ORDINARY = Policy()
ALWAYS_PUT_BACK = Policy(outlives_import=False)
"""For what would change the meaning of every later test, such as grad mode."""

policies: dict[str, Policy] = {}


def track(
    name: str, get: Callable[[], Any], set: Callable[[Any], object], policy: Policy = ORDINARY
) -> None:
    """Has a value put back after each test.

    `get` runs twice for every test, so it must be quick, import nothing and start no device. What
    it returns must not change afterwards: it has to copy a container that torch alters in place.
    """
    register_state(name, get, set)
    policies[name] = policy


def track_variable(
    name: str, module: str | ModuleType, variable: str, policy: Policy = ORDINARY
) -> None:
    """Tracks a global variable of a module, which need not be imported yet or have the variable."""
    if isinstance(module, ModuleType) or module in sys.modules:
        namespace = vars(sys.modules[module] if isinstance(module, str) else module)
        if variable in namespace:
            read = partial(namespace.get, variable)
            track(name, read, partial(namespace.__setitem__, variable), policy)
    else:
        track(
            name,
            lambda: getattr(sys.modules.get(module), variable, UNKNOWN),
            lambda value: setattr(sys.modules[module], variable, value),
            policy,
        )
