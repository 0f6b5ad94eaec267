"""Turns PyTorch's skips, expected failures and tolerances into the kit's rules.

The old decorators were plain wrappers, so they are found on helpers and outside the kit's classes
too. A kit mark would refuse to run there, so these marks apply themselves when the function is
called.
"""

from __future__ import annotations

import dataclasses
import unittest
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .. import _settings
from .._base.errors import UsageError
from .._base.kit_class import case_of
from .._variants.attach import Mark
from .._variants.rules import Skip, Slow, Where, Xfail
from .._variants.variant import Variant
from .._variants.wrapping import Test, preceded
from ._device_types import is_among


def variant_of(args: tuple[Any, ...]) -> Variant:
    """Returns the variant of the test that is called with `args`.

    If the variant has no device, the class's own `device_type` is used.
    """
    test = args[0] if args else None
    variant: Variant = getattr(case_of(test), "variant", Variant())
    if variant.device is None and isinstance(own := getattr(test, "device_type", None), str):
        return dataclasses.replace(variant, device=own)
    return variant


class _SkipCompiled(Skip):
    def guard(self, test: Test) -> Test:
        def check(args: tuple[Any, ...], kwargs: object) -> None:
            if variant_of(args).compiled:
                raise unittest.SkipTest(self.reason)

        return preceded(test, check)


def skip_compiled(reason: str) -> Mark:
    return _SkipCompiled(Where(compiled=True), reason)


class _SkipOnDevice(Skip):
    def guard(self, test: Test) -> Test:
        def check(args: tuple[Any, ...], kwargs: object) -> None:
            if (variant := variant_of(args)).device is None:
                raise UsageError(
                    f"{test.__qualname__}: a skip by device ({self.reason}) needs a device. Pass "
                    "the class to instantiate_device_type_tests."
                )
            if self.where.holds(variant):
                raise unittest.SkipTest(self.reason)

        return preceded(test, check)


def skip_devices(reason: str, condition: Callable[[str], object]) -> Mark:
    """Skips where `condition(device_type)` is true, which is not asked before the test's turn."""
    return _SkipOnDevice(Where(when=lambda v: v.device and condition(v.device)), reason)


class _Slow(Slow):
    def guard(self, test: Test) -> Test:
        def check(args: object, kwargs: object) -> None:
            if not (_settings.current().slow or _settings.current().skip_fast):
                raise unittest.SkipTest("is slow; PYTORCH_TEST_WITH_SLOW=1 runs it")

        return preceded(test, check)


SLOW = _Slow(Where())


class _XfailCompiled(Xfail):
    spelling = "@xfailIfTorchDynamo"
    fails_a_pass = False  # It often marks Python that PyTorch traces, and that the kit does not.

    def guard(self, test: Test) -> Test:
        return preceded(test)  # Only the kit's tests are compiled.


XFAIL_COMPILED = _XfailCompiled(Where(compiled=True), "does not work with torch.compile")


def xfail_on(types: tuple[str, ...], dtype: torch.dtype | None) -> Mark:
    """Expects a failure on `types`, or on every device if `types` is empty."""

    def holds(variant: Variant) -> bool:
        return (not types or is_among(variant.device, types)) and dtype in (None, variant.dtype)

    rule = Xfail(Where(when=holds), f"fails on {', '.join(types) or 'every device'}")
    rule.spelling = "@expectedFailure"
    return rule


@dataclass(eq=False)
class Floors(Mark):
    """Sets a test's `precision` and `rel_tol` by its dtype, after `setUp` has had its say."""

    names: tuple[str, ...]
    by_dtype: Mapping[torch.dtype, Sequence[float]]

    def guard(self, test: Test) -> Test:
        return preceded(test, _raise_floors)


def _raise_floors(args: tuple[Any, ...], kwargs: object) -> None:
    case = case_of(args[0])
    if case is not None and case.variant.device is not None:
        # Only the outermost mark of each kind counts, and the kind that gives both numbers wins.
        marks = {m.names: m for m in reversed(case.source.marks) if isinstance(m, Floors)}
        for names in sorted(marks, key=len):
            values = marks[names].by_dtype.get(case.variant.dtype, ())
            for name, value in zip(names, values, strict=False):
                setattr(args[0], name, value)
