"""Blames a dead device on the test that killed it, and not on the next test to use it."""

from __future__ import annotations

from contextlib import AbstractContextManager

from ..._devices import health
from ..._variants.variant import Variant


class _CheckAtTheEnd(AbstractContextManager[object]):
    def __exit__(self, error_type: object, *error: object) -> None:
        if error_type is None:
            health.check()


def check_devices(test_id: str, variant: Variant) -> AbstractContextManager[object]:
    return _CheckAtTheEnd()
