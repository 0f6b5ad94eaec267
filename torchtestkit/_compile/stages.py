"""The stages of a backend, and the first at which something fails."""

from __future__ import annotations

import unittest
from collections.abc import Callable

from .backends import NOT_COMPILED

Attempt = Callable[[str], BaseException | None]
"""Tries again with another backend. Returns what went wrong, if anything did."""


def first_to_fail(backend: str, attempt: Attempt, *, from_eager: bool = False) -> str:
    """A note for a failure under `backend`, which is therefore not tried again."""
    *earlier, (last, _) = [("not compiled", NOT_COMPILED)] * from_eager + _stages(backend)
    passed: list[str] = []
    for name, stage in earlier:
        error = attempt(stage)
        if error is None:
            passed.append(name)
            continue
        said = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0][:200].rstrip(":.")
        if isinstance(error, unittest.SkipTest):
            return _note(f"no answer, because it is skipped at stage {name} ({error}).", passed)
        if stage == NOT_COMPILED:
            return f"Triage: it also fails when not compiled ({said})."
        return _note(f"it first fails at {name}, with backend {stage} ({said}).", passed)
    return _note(f"it first fails at {last}.", passed)


def _stages(backend: str) -> list[tuple[str, str]]:
    names = {"eager": "dynamo"}
    if backend == "inductor" or backend.startswith("aot_"):
        names["aot_eager"] = "AOT autograd"
    names.setdefault(backend, backend)
    return [(name, stage) for stage, name in names.items()]


def _note(finding: str, passed: list[str]) -> str:
    return f"Triage: {finding}" + (f" Stages passed: {', '.join(passed)}." if passed else "")
