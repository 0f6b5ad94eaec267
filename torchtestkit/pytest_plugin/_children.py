"""Does the runner's part for an item that runs in child processes. `_child.py` has the rest."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from os import getpid
from typing import Any

import pytest

from .._base.errors import UsageError
from .._base.kit_class import is_kit_class
from .._base.module_files import module_file
from .._execution.interfaces import Address
from .._processes import janitor
from .._ranks.parent.launcher import launcher_of
from .._ranks.protocol import wire
from . import _internals
from ._reporting import fold


def address_of(item: pytest.Function) -> Address:
    if (module := module_file(vars(item.module))) is None:
        raise UsageError(f"{item.nodeid}: a child process cannot collect a test that has no file.")
    config = item.config
    session = {
        "arguments": list(map(str, config.invocation_params.args)),
        "start": str(config.invocation_params.dir),
        "markers": config.getini("markers"),
        "folder": notes_folder(),
        "file": str(item.path),
        "fixtures": [name for name in item.fixturenames if _internals.definitions(item, name)],
    }
    return Address(module, name_in_file(item), f"{__package__}._child", session)


def name_in_file(item: pytest.Item) -> str:
    """Returns an item's id without its file, and without what xdist adds to ids."""
    nodes = item.listchain()
    return "::".join(node.name for node in nodes if not isinstance(node, _ABOVE_TESTS))


_ABOVE_TESTS = pytest.Session | pytest.File | getattr(pytest, "Directory", pytest.Package)


def is_of_unittest(item: pytest.Function, fixture: str) -> bool:
    """Whether `fixture` is what pytest has made of a kit class's `setUpClass` or `setUpModule`.

    Each rank runs those, as it does under every other runner.
    """
    prefixes = ("_unittest_setUpClass", "_unittest_skip", "_xunit_setup_module")
    return is_kit_class(item.cls) and fixture.startswith(prefixes)


@functools.cache
def notes_folder() -> str:
    """Returns the folder in which the children of this run keep temporary files and notes."""
    return str(janitor.lasting_folder())


class Children:
    def __init__(self) -> None:
        self._module: pytest.Module | None = None
        """The server may hold fixtures of this module, which end with the module."""

    @contextmanager
    def setting_up(self, item: pytest.Function) -> Iterator[None]:
        """Leaves the fixtures to the children. pytest still reports a name that has no fixture."""
        every = item.fixturenames
        is_known = functools.partial(_internals.definitions, item)
        item.fixturenames = [n for n in every if is_of_unittest(item, n) or not is_known(n)]
        yield
        item.fixturenames = every

    def note(self, item: pytest.Function) -> None:
        """Is called before an item may start children."""
        if self._module is None:
            self._module = item.getparent(pytest.Module)
            assert self._module is not None
            self._module.addfinalizer(self._tear_down)

    def _tear_down(self) -> None:
        self._module = None
        described: list[Any] = launcher_of(getpid()).tear_down_session()
        if events := [wire.decode(each, AssertionError, "") for each in described]:
            raise fold(events).error  # type: ignore[misc]
