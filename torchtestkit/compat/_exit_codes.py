"""Turns the exit codes by which a migrated test's rank asks for a skip into real skips."""

from __future__ import annotations

import functools
import unittest
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from .._variants.wrapping import Test


class TestSkip(NamedTuple):
    exit_code: int
    message: str


TestSkip.__test__ = False  # type: ignore[attr-defined]

# The numbers are PyTorch's, so that compat understands a decorator that stays on the old import.
TEST_SKIPS = {
    "backend_unavailable": TestSkip(72, "needs a collective backend that is missing"),
    "small_worldsize": TestSkip(73, "needs more ranks"),
    "no_cuda": TestSkip(74, "needs CUDA"),
    "nccl": TestSkip(76, "needs the nccl backend"),
    "skipIfRocm": TestSkip(78, "does not run on ROCm"),
    "no_peer_access": TestSkip(79, "needs GPUs that can reach each other's memory"),
    "generic": TestSkip(86, "a rank skipped"),
    "odd_worldsize": TestSkip(87, "needs an even number of ranks"),
    "importerror": TestSkip(88, "needs a module that is missing"),
    "no_accelerator": TestSkip(89, "needs an accelerator"),
} | {
    f"multi-{word}-{count}": TestSkip(code, f"needs {count} or more GPUs")
    for word in ("gpu", "device")  # torch has renamed these keys.
    for count, code in enumerate((75, 77, *range(80, 86)), start=1)
}


@contextmanager
def exits_as_skips() -> Iterator[None]:
    try:
        yield
    except SystemExit as exit:
        for skip in TEST_SKIPS.values():
            if skip.exit_code == exit.code:
                raise unittest.SkipTest(skip.message) from None
        raise


def may_exit_to_skip(test: Test) -> Test:
    @functools.wraps(test)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with exits_as_skips():
            return test(*args, **kwargs)

    return wrapper
