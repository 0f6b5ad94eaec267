"""`assertEqual` and `assertNotEqual`, for values that hold tensors."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from typing import Any

import expecttest
import torch

from .._compare import Options, holds_array, mismatches, render, surely_close
from .._compare.options import Bounds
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
        override, defaults = self._ttk_tolerance(), self._ttk_defaults
        unadjusted = atol is None and rtol is None
        if unadjusted and override is None and not defaults and surely_close(actual, expected):
            return
        plain = unadjusted and not holds_array(actual, expected)
        if plain and not equal_nan:
            super().assertEqual(actual, expected, msg)
            return
        if plain:
            atol = rtol = 0.0
        options = Options(
            atol, rtol, equal_nan, exact_dtype, exact_device, override=override, defaults=defaults
        )
        if found := mismatches(actual, expected, options):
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
        plain = atol is None and rtol is None and not holds_array(actual, expected)
        if plain and not equal_nan:
            super().assertNotEqual(actual, expected, msg)
            return
        if plain:
            atol = rtol = 0.0
        options = Options(
            atol,
            rtol,
            equal_nan,
            exact_dtype=False,
            values_only=True,
            override=self._ttk_tolerance(),
            defaults=self._ttk_defaults,
        )
        if not mismatches(actual, expected, options):
            text = f"{_brief.repr(actual)} and {_brief.repr(expected)} are equal, within tolerance"
            raise self.failureException(self._formatMessage(msg, text))

    def _ttk_tolerance(self) -> tuple[float | None, float | None] | None:
        case = self._ttk_case
        if case is not None and case.source.rules and (rules := case.rules(Tolerance)):
            return rules[0].atol, rules[0].rtol
        return None


_brief = reprlib.Repr()
_brief.maxother = 200
