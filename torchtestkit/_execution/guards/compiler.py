"""Keeps what one test compiled from the next, whose recompiles it would hide or use up."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ..._compile import dynamo
from ..._variants.case import Case


@contextmanager
def forget_compiled(case: Case) -> Iterator[None]:
    before = dynamo.cached_frames()
    try:
        yield
    finally:
        if case.variant.compiled or dynamo.cached_frames() != before:
            dynamo.forget()
