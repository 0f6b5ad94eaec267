"""Under `TORCHTESTKIT_LEAK_CHECK`, fails a test that leaves device memory allocated."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from ... import _settings
from ..._base.errors import caution
from ..._compile import dynamo
from ..._devices import leaks
from ..._variants.variant import Variant
from .. import running
from ..plugins import IDLE


def check_leaks(test_id: str, variant: Variant) -> AbstractContextManager[None]:
    return _checked(running.current()) if _settings.current().leak_check else IDLE


@contextmanager
def _checked(execution: running.Execution) -> Iterator[None]:
    baseline, case = leaks.Baseline(leaks.counting()), execution.test.case

    def let_go() -> None:
        execution.test.reset()
        dynamo.forget()

    yield
    # The traceback of a failure or a skip holds the test's tensors until it has been reported.
    is_excused = execution.recorder.events or execution.has_lasting_fixture
    if not is_excused and (leaked := baseline.leaked(let_go)):
        raise AssertionError(f"{case.source.owner}.{case.name} leaked {leaked}.")


@functools.cache
def say_if_nothing_is_counted() -> None:
    if not leaks.counting():
        text = f"TORCHTESTKIT_LEAK_CHECK checks nothing in this run: cpu {leaks.NOT_COUNTED}."
        caution(text, "torchtestkit")
