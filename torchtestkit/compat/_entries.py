"""Makes an axis of the entries of one of torch's databases, and applies each entry's decorators.

The kit never imports a database. It reads the entries that a test file hands to it.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from .._base.errors import UsageError
from .._outcomes.tracebacks import add_note
from .._variants.axes import Axis, Choice
from .._variants.case import Case
from .._variants.wrapping import Decorator, Test
from ._axes import NO_DTYPE, parametrize
from ._by_device import precisionOverride, toleranceOverride
from ._rules import skip_compiled

_NEEDS_A_DEVICE = "needs a device. Pass the class to compat's instantiate_device_type_tests."


class OverEntries(parametrize):
    """Is the base of `ops`, `modules` and `optims`. The first of `names` is the entry's."""

    def __init__(self, names: str, entries: Iterable[Any], skip_if_dynamo: bool = False) -> None:
        super().__init__(names, ())
        self.values = list(entries)
        for entry in self.values:
            if not hasattr(entry, "get_decorators"):
                raise UsageError(f"{self.spelling} takes a database's entries, not {entry!r}.")
        self.skip_if_dynamo = skip_if_dynamo

    def variants(self, entry: Any, device: str) -> Iterable[Choice]:
        """Yields what each variant of `entry` adds to the id, with its other parameters."""
        raise NotImplementedError

    def axis(self, devices: Sequence[str | None] = ()) -> Axis:
        if len(devices) != 1 or (device := devices[0]) is None:
            raise UsageError(f"{self.spelling} {_NEEDS_A_DEVICE}")
        choices: list[Choice] = [
            (f"_{text}", {self.names[0]: entry, **params})
            for entry in self.values
            for text, params in self.variants(entry, device)
        ]
        if self.values and not choices:
            choices = [("", {NO_DTYPE: True})]
        return Axis(self.spelling, len(choices), lambda: choices)

    def decorators(self, case: Case, template: str, given: dict[str, Any]) -> Sequence[Decorator]:
        test, variant = case.source.function.__name__, case.variant
        dtype = given["dtype"] if "dtype" in self.names else None
        found = given[self.names[0]].get_decorators(template, test, variant.device, dtype, given)
        found = [*found, _tables_as_marks] if found else []
        if variant.compiled and self.skip_if_dynamo and not _wants_inductor():
            found.append(skip_compiled(f"{self.spelling} has skip_if_dynamo=True"))
        return found

    def guard(self, test: Test) -> Test:
        @functools.wraps(test)
        def wrapper(instance: Any, *args: Any, **kwargs: Any) -> Any:
            if not hasattr(instance, "get_primary_device"):
                raise UsageError(f"{test.__qualname__}: {self.spelling} {_NEEDS_A_DEVICE}")
            # torch's generators put each sample on the running method, if it has this attribute.
            running = vars(getattr(instance, instance._testMethodName))
            running["tracked_input"] = None
            try:
                return test(instance, *args, **kwargs)
            except Exception as error:
                if sample := running["tracked_input"]:
                    add_note(error, _describe(sample), replacing="With ")
                raise
            finally:
                running["tracked_input"] = None

        return wrapper


def in_order(dtypes: Iterable[Any], allowed: Iterable[Any] | None = None) -> list[Any]:
    """Sorts the dtypes that are allowed, since a set's order differs from process to process."""
    return sorted(set(dtypes) if allowed is None else {*dtypes} & {*allowed}, key=str)


def _wants_inductor() -> bool:
    return os.environ.get("PYTORCH_TEST_WITH_INDUCTOR") == "1"


def _tables_as_marks(test: Test) -> Test:
    """Turns the tolerances that an entry's decorators wrote on `test` into marks of the kit."""
    marks = {"precision_overrides": precisionOverride, "tolerance_overrides": toleranceOverride}
    for attribute, mark in marks.items():
        table: dict[torch.dtype, Any] | None = getattr(test, attribute, None)
        if table is not None:
            test = mark(table)(test)  # type: ignore[operator]
    return test


def _describe(sample: Any) -> str:
    text = sample.val.summary() if hasattr(sample.val, "summary") else sample.val
    return f"With {sample.type_desc} {sample.index}: {text}"
