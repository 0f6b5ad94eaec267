"""Resets dynamo after a test that compiled, so that the next test compiles everything anew."""

from __future__ import annotations

from contextlib import AbstractContextManager

from ..._compile import dynamo
from ..._variants.variant import Variant
from .. import running


class _Forgetting:
    def __init__(self, is_compiled: bool) -> None:
        self._is_compiled = is_compiled

    def __enter__(self) -> None:
        self._frames = dynamo.cached_frames()

    def __exit__(self, *error: object) -> None:
        has_compiled = self._is_compiled or dynamo.cached_frames() != self._frames
        if has_compiled and not running.current().is_in_child:
            dynamo.forget()


def forget_compiled(test_id: str, variant: Variant) -> AbstractContextManager[None]:
    return _Forgetting(variant.compiled)
