"""`assertEqual` and `assertNotEqual`, for values that hold tensors."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from typing import Any

import expecttest
import torch

from .._base.errors import UsageError
from .._values.compare import Options, holds_array, mismatches, render, surely_close
from .._values.compare.hopeless import by_identity, never_equal
from .._values.compare.options import Bounds
from .._variants.case import Case
from .._variants.rules import Tolerance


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
        if advice := by_identity(actual, expected):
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
        if advice := never_equal(actual, expected):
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


_brief = reprlib.Repr()
_brief.maxother = 200
