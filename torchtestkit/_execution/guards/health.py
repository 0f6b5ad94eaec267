"""Blames a dead device on the test that killed it, and not on the next test to use it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ..._devices import health
from ..._variants.variant import Variant


@contextmanager
def check_devices(test_id: str, variant: Variant) -> Iterator[None]:
    yield
    health.check()
