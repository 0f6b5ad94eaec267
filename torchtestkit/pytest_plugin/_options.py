"""Adds a `--ttk-NAME` flag to pytest for every switch."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import pytest

from .. import _settings
from .._base.errors import UsageError
from .._settings.table import BOOLEANS
from .._sim import startup

CHILD = "torchtestkit-child"
"""The pytest session of a server or a rank has a plugin of this name."""


@contextmanager
def as_usage_errors() -> Iterator[None]:
    """Turns the kit's `UsageError` into pytest's.

    Outside a test, pytest shows any other exception as an internal error.
    """
    try:
        yield
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("torchtestkit")
    for switch in _settings.SWITCHES:
        bare = {"nargs": "?", "const": "1"} if switch.is_boolean else {}
        group.addoption(
            switch.flag,
            dest=f"ttk_{switch.name}",
            metavar="BOOL" if switch.is_boolean else "VALUE",
            help=f"{switch.help} (beats {switch.variables[0]})",
            **bare,
        )
    group.addoption(
        "--ttk-after", metavar="ID", help="leave out the tests up to and including this"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> None:
    """Reads the `--ttk-` flags early, because a conftest may define test classes."""
    booleans = {switch.flag for switch in _settings.SWITCHES if switch.is_boolean}
    for index, (argument, following) in enumerate(pairwise(args[:])):
        if argument in booleans and following.lower() not in BOOLEANS:
            args[index] += "=1"  # Or `--ttk-slow test/` would take the folder for its value.
    known = early_config.known_args_namespace
    if any(argument.startswith("--ttk-") for argument in args):
        known = parser.parse_known_args(args)
        early_config.known_args_namespace.file_or_dir = known.file_or_dir
    given = {s.name: getattr(known, f"ttk_{s.name}", None) for s in _settings.SWITCHES}
    flags = {name: text for name, text in given.items() if text is not None}
    if not early_config.pluginmanager.has_plugin(CHILD):  # A child has its parent's settings.
        _settings.configure(flags, (Path.cwd(), early_config.rootpath))
    with as_usage_errors():
        startup.follow_readable_settings()  # The simulator must be there before any conftest.
