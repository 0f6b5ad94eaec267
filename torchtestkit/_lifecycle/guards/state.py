"""Keeps one test's changes to global state from reaching the next."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ..._variants.case import Case
from ..globals import tracked


@contextmanager
def restore_state(case: Case) -> Iterator[None]:
    settings = tracked()
    before = [setting.read() for setting in settings]
    try:
        yield
    finally:
        failures = []
        for setting, value in zip(settings, before, strict=True):
            try:
                # Read in turn, not all at once: restoring one setting can change the next.
                if setting.read() != value:
                    setting.write(value)
            except Exception as error:
                failures.append(f"{setting.name} ({type(error).__name__}: {error})")
        if failures:
            raise RuntimeError(f"After this test, these cannot be restored: {'; '.join(failures)}")
