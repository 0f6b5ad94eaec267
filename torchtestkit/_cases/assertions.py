"""`assertEqual` and `assertNotEqual`, for values that hold tensors."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from types import GeneratorType
from typing import Any

import expecttest
import torch

from .._compare import Options, holds_array, mismatches, render, surely_close
from .._compare.foreign import array_types, python_scalar
from .._compare.options import Bounds
from .._errors import UsageError
from .._variants.case import Case
from .._variants.rules import Tolerance

_OPAQUE = (torch.nn.Module, GeneratorType)


class Assertions(expecttest.TestCase):
    _ttk_case: Case | None = None
    _ttk_defaults: Mapping[torch.dtype, Bounds] | None = None
    """The tolerances of this variant's device, if it has its own."""

    def assertEqual(
        self,
        actual: Any,
        expected: Any,
        msg: Any = None,
        *,
        atol: float | None = None,
        rtol: float | None = None,
        equal_nan: bool = False,
        exact_dtype: bool = True,
        exact_device: bool = False,
    ) -> None:
        """Fails unless the values match, tensors to within `atol + rtol * |expected|`.

        With no tensor or array inside and no tolerance given, this is `unittest`'s own.
        Otherwise it walks sequences, mappings, named tuples and dataclasses. A tolerance that is
        left out is that of `torch.testing.assert_close` for the dtype.
        """
        unadjusted = atol is None and rtol is None
        by_default = unadjusted and not self._ttk_defaults and self._ttk_tolerance() is None
        if by_default and surely_close(actual, expected):
            return
        if advice := _by_identity(actual, expected):
            raise self.failureException(self._formatMessage(msg, advice))
        plain = unadjusted and not holds_array(actual, expected)
        if plain and not equal_nan:
            super().assertEqual(actual, expected, msg)
            return
        if plain:
            atol = rtol = 0.0
        options = self._ttk_options(atol, rtol, equal_nan, exact_dtype, exact_device)
        if found := mismatches(actual, expected, options):
            if isinstance(msg, float):
                msg = f"{msg} was taken as the message. For a tolerance, write atol= or rtol=."
            raise self.failureException(self._formatMessage(msg, render(found)))

    def assertNotEqual(
        self,
        actual: Any,
        expected: Any,
        msg: Any = None,
        *,
        atol: float | None = None,
        rtol: float | None = None,
        equal_nan: bool = False,
    ) -> None:
        """Fails unless values or shapes differ. Another dtype, device or layout is not enough."""
        if advice := _by_identity(actual, expected) or _by_shape(actual, expected):
            raise UsageError(f"assertNotEqual could never fail: {advice}")
        plain = atol is None and rtol is None and not holds_array(actual, expected)
        if plain and not equal_nan:
            super().assertNotEqual(actual, expected, msg)
            return
        if plain:
            atol = rtol = 0.0
        options = self._ttk_options(atol, rtol, equal_nan, exact_dtype=False, values_only=True)
        if not mismatches(actual, expected, options):
            text = f"{_brief.repr(actual)} and {_brief.repr(expected)} are equal, within tolerance"
            raise self.failureException(self._formatMessage(msg, text))

    def _ttk_options(self, *args: Any, **kwargs: Any) -> Options:
        """`Options` with this variant's `@tolerance` and its device's defaults."""
        kwargs.update(override=self._ttk_tolerance(), defaults=self._ttk_defaults)
        return Options(*args, **kwargs)

    def _ttk_tolerance(self) -> tuple[float | None, float | None] | None:
        case = self._ttk_case
        if case is not None and case.source.rules and (rules := case.rules(Tolerance)):
            return rules[0].atol, rules[0].rtol
        return None


def _by_identity(actual: object, expected: object) -> str | None:
    """What to write for two objects that hold tensors, but that `==` does not look into."""
    if actual is expected or not isinstance(actual, _OPAQUE) or not isinstance(expected, _OPAQUE):
        return None
    if not type(actual).__eq__ is type(expected).__eq__ is object.__eq__:
        return None
    if isinstance(actual, GeneratorType):
        return "two generators are never equal. Compare lists, as in list(model.parameters())."
    return "two modules are never equal. Compare their state_dict(); for identity, write `is`."


def _by_shape(actual: object, expected: object) -> str | None:
    pair = python_scalar(actual), python_scalar(expected)
    for x, other in (pair, pair[::-1]):
        has_dimensions = isinstance(x, array_types()) and getattr(x, "ndim", 0) > 0
        if has_dimensions and isinstance(other, int | float | complex):
            return f"a number equals only a 0-dim tensor. Write torch.full_like(x, {other!r})."
    return None


_brief = reprlib.Repr()
_brief.maxother = 200
