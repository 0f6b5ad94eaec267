"""Configures the `@given` methods that a test calls: its helpers, and tests that it overrides."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from . import adapter
from .skips import Skips
from .subject import Subject


@contextmanager
def called_by(test: Subject, methods: Iterable[Any]) -> Iterator[None]:
    with ExitStack() as stack:
        for method in methods:
            skips = Skips(test.instance)
            stack.callback(skips.report_a_subtest)
            chosen = adapter.settings_of(method, explain=True)
            example = _under(skips, method.hypothesis.inner_test)
            stack.enter_context(adapter.configured(method, chosen, example, key=test.database_key))
        yield


def _under(skips: Skips, written: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(written)
    def example(*args: Any, **kwargs: Any) -> Any:
        with skips.example():
            return written(*args, **kwargs)

    return example
