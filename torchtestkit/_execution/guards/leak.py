"""Under `TORCHTESTKIT_LEAK_CHECK`, fails a test that leaves device memory allocated."""

from __future__ import annotations

import functools
import unittest
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from ..._compile import dynamo
from ..._devices import leaks
from ..._variants.case import Case
from ..recorder import Recorder


@contextmanager
def check_leaks(test: unittest.TestCase, recorder: Recorder, case: Case) -> Iterator[None]:
    baseline, attributes = leaks.Baseline(leaks.counting()), vars(test).copy()

    def let_go() -> None:
        vars(test).clear()
        vars(test).update(attributes)
        dynamo.forget()

    yield
    # The traceback of a failure or a skip holds the test's tensors until it has been reported.
    if not recorder.events and (leaked := baseline.leaked(let_go)):
        raise AssertionError(f"{case.source.owner}.{case.name} leaked {leaked}.")


@functools.cache
def say_if_nothing_is_counted() -> None:
    if not leaks.counting():
        text = f"TORCHTESTKIT_LEAK_CHECK checks nothing in this run: cpu {leaks.NOT_COUNTED}."
        # Shown, not raised: a filter that makes warnings errors must not fail the test.
        warnings.showwarning(RuntimeWarning(text), RuntimeWarning, "torchtestkit", 1, line="")
