"""Seeds a pytest item before any of the project's own code runs for it, so that its seeding wins.

A module's import and a wide fixture run once for many tests. If such code seeds or draws, each
test under it starts where it left the generators, as that test would if it ran alone.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from .. import _settings
from .._execution.guards.seed import Generators, is_seeded_by_the_project, reseed
from . import _internals


class Seeds:
    def __init__(self) -> None:
        self._left_by: dict[object, Generators | None] = {}
        """This says how each module's import and each wide fixture left the generators."""

    def note_import(self, module: pytest.Module) -> None:
        if module not in self._left_by:
            self._left_by[module] = Generators() if is_seeded_by_the_project() else None

    @contextmanager
    def noting(self, fixture: pytest.FixtureDef[Any], *, is_seeded: bool) -> Iterator[None]:
        """Surrounds a wide fixture's set-up, for a test that the kit has or has not seeded."""
        before = Generators()
        yield
        counts = before.have_moved() and (is_seeded or is_seeded_by_the_project())
        self._left_by[fixture] = Generators() if counts else None

    def seed(self, item: pytest.Function) -> None:
        # A seed that is asked for beats one from an import, or the switch would do nothing.
        is_usual = _settings.current().seed == _settings.Settings.seed
        latest = self._left_by.get(item.getparent(pytest.Module)) if is_usual else None
        for name in item.fixturenames:  # The widest come first.
            for fixture in _internals.definitions(item, name):
                if fixture.cached_result is not None:
                    latest = self._left_by.get(fixture) or latest
        if latest is None:
            reseed()
        else:
            latest.restore()
