"""Lists, at the end of a run, the tests that passed only when they were tried again."""

from __future__ import annotations

from collections.abc import Mapping

from .._base.words import counted


def flaky_lines(first_failures: Mapping[str, str]) -> list[str]:
    """`first_failures` maps each flaky test's id to the text of the failure that it had first."""
    lines = [f"  {test}: {_first_line(text)}" for test, text in first_failures.items()]
    heading = f"Flaky: {counted(len(lines), 'test')} failed, and then passed."
    return [heading, *lines] if lines else []


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0][:200]
