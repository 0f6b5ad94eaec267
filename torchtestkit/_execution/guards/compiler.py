"""Resets dynamo after a test that compiled, so that the next test compiles everything anew."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ..._compile import dynamo
from ..._variants.variant import Variant
from .. import running


@contextmanager
def forget_compiled(test_id: str, variant: Variant) -> Iterator[None]:
    before = dynamo.cached_frames()
    try:
        yield
    finally:
        has_compiled = variant.compiled or dynamo.cached_frames() != before
        if has_compiled and not running.current().is_in_child:
            dynamo.forget()
