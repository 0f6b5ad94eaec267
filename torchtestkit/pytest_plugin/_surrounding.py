"""Puts an `Attempt` around pytest's three phases. The runner and a child each have a subclass."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import pytest

from .._outcomes.events import Timeout
from . import _internals
from ._attempt import Attempt
from ._seeds import Seeds


class Surrounding:
    def __init__(self, seeds: Seeds) -> None:
        self.seeds = seeds
        self.attempt: Attempt | None = None

    def begin(self, item: pytest.Item) -> AbstractContextManager[object]:
        """Returns a context for the set-up of any item: `begin_attempt`'s, or another."""
        raise NotImplementedError

    def call(self, item: pytest.Item) -> AbstractContextManager[object]:
        """Returns a context for the call of an item that has no attempt."""
        raise NotImplementedError

    def begin_attempt(self, attempt: Attempt) -> AbstractContextManager[object]:
        self.attempt = attempt
        self.seeds.seed(attempt.item)
        return attempt.setting_up()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, Any, None]:
        self.attempt = None
        with self.begin(item):
            yield

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, None]:
        """Is the innermost wrapper, so that the others see the test's own function."""
        with self.call(item) if self.attempt is None else self.attempt.calling():
            yield

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_teardown(self, nextitem: pytest.Item | None) -> Generator[None, Any, None]:
        with nullcontext() if self.attempt is None else self.attempt.tearing_down(nextitem):
            yield
        self.attempt = None

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, None]:
        if request.scope == "function":
            outcome = yield
        else:
            with (
                nullcontext() if self.attempt is None else self.attempt.setting_up_a_wide_fixture(),
                self.seeds.noting(fixturedef, is_seeded=self.is_seeded()),
            ):
                outcome = yield
        if outcome.excinfo is not None and isinstance(outcome.excinfo[1], Timeout):
            _internals.abandon_fixture(fixturedef, request)

    def is_seeded(self) -> bool:
        """Whether the kit has seeded the generators for the item that is being run."""
        return self.attempt is not None
