"""Carries abseil's flags to a child. The runner parsed them in `main()`, which no child calls."""

from __future__ import annotations

import sys
from typing import Any


def describe() -> list[str] | None:
    """Returns the flags that are not at their defaults, or `None` if none were ever parsed."""
    flags = _flags()
    if flags is None or not flags.is_parsed():
        return None
    given = {flags[name].name: flags[name] for name in flags if not flags[name].using_default_value}
    # A flag that was given several times has a line for each. A value may hold line ends too.
    return [
        f"--{argument}"
        for name, flag in given.items()
        for argument in flag.serialize().replace(f"\n--{name}=", f"\0{name}=")[2:].split("\0")
        if argument
    ]


def adopt(arguments: list[str] | None) -> None:
    """Is called in a child, once the test's module has been imported and has defined its flags."""
    flags = _flags()
    if arguments is not None and flags is not None and not flags.is_parsed():
        flags([sys.argv[0], *arguments], known_only=True)


def _flags() -> Any:
    return getattr(sys.modules.get("absl.flags"), "FLAGS", None)
