"""Keeps one test's changes to global state from reaching the next."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from ... import _settings
from ..._variants.case import Case
from .torch_state import tracked

# Saving and restoring through torch's public calls turns "not set" into what that stands for.
_TWO_SPELLINGS = ({"None", "cpu"}, {"none", "ieee"})


@contextmanager
def restore_state(case: Case) -> Iterator[None]:
    settings = tracked()
    before = [setting.read() for setting in settings]
    try:
        yield
    finally:
        failures, leaks = [], []
        for setting, value in zip(settings, before, strict=True):
            try:
                # Read in turn, not all at once: restoring one setting can change the next.
                if (left := setting.read()) != value:
                    setting.write(value)
                    leaks += _differences(setting.name, setting.read(), left)
            except Exception as error:
                failures.append(f"{setting.name} ({type(error).__name__}: {error})")
        if failures:
            raise RuntimeError(f"After this test, these cannot be restored: {'; '.join(failures)}")
    if leaks and _settings.current().strict_state:
        raise AssertionError("\n  ".join(["This test leaked global state:", *leaks]))


def _differences(name: str, restored: object, left: object) -> list[str]:
    """Against the value as restored, and so without what torch has set and may keep."""
    differs = restored != left and {str(restored), str(left)} not in _TWO_SPELLINGS
    if not (isinstance(restored, dict) and isinstance(left, dict)):
        return [f"{name} was {restored!r}, and was left as {left!r}"] * differs
    return [
        line
        for key in sorted(restored.keys() | left.keys())
        for line in _differences(
            f"{name}[{_text(key)!r}]", _text(restored.get(key)), _text(left.get(key))
        )
    ]


def _text(value: str | bytes | None) -> str | None:
    return None if value is None else os.fsdecode(value)
