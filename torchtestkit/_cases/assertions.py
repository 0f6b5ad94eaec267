"""`assertEqual` and `assertNotEqual`, for values that hold tensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import expecttest
import torch

from .._base.errors import UsageError
from .._values.compare import Options, mismatches, render, surely_close
from .._values.compare.mismatch import brief
from .._values.compare.options import Bounds
from .._values.compare.own_equality import ask_function
from .._values.compare.strict import Content, content_of
from .._variants.case import Case
from .._variants.rules import Tolerance

_UNITTESTS_OWN = frozenset(
    f"assert{kind}Equal" for kind in ("Dict", "List", "Tuple", "Set", "MultiLine")
)
"""The names under which `unittest` registers equality functions for the built-in types."""


class Assertions(expecttest.TestCase):
    """The part of `TestCase` that compares values."""

    _type_equality_funcs: dict[type, Any]
    """Where `unittest` keeps the functions given to `addTypeEqualityFunc`."""
    _ttk_being_asked: frozenset[object] = frozenset()
    """What those functions are comparing now, since they may call `assertEqual` themselves."""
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
        """Fails unless the values match, numbers to within `atol + rtol * |expected|`.

        It looks into containers, dataclasses and the attributes of objects that hold tensors. With
        no tensor or array inside and no tolerance given, it has `unittest`'s meaning. In an object,
        all but the tensors must be exactly equal.

        Args:
            actual: What the code under test gave.
            expected: What it should have given.
            msg: A text to add to the failure.
            atol, rtol: The tolerances. Each defaults to `torch.testing.assert_close`'s.
            equal_nan: Whether a NaN matches a NaN.
            exact_dtype: Whether two tensors must have the same dtype.
            exact_device: Whether two tensors must be on the same device.

        Example:
            self.assertEqual(model(x), {"logits": expected}, atol=1e-4)
        """
        unadjusted = atol is None and rtol is None
        by_default = unadjusted and not self._ttk_defaults and self._ttk_tolerance() is None
        has_no_function = type(actual) not in self._type_equality_funcs
        if by_default and has_no_function and surely_close(actual, expected):
            return
        content = content_of(actual, expected) if unadjusted else Content.DATA
        plain = content in (Content.PLAIN, Content.UNSEEN)
        if plain and not equal_nan:
            if content is Content.UNSEEN:  # A module's generated `__eq__` overlooks its weights.
                found = mismatches(actual, expected, self._ttk_options(0, 0))
                if unseen := [mismatch for mismatch in found if mismatch.advice]:
                    raise self.failureException(self._formatMessage(msg, render(unseen)))
            super().assertEqual(actual, expected, msg)
            return
        if plain:
            atol = rtol = 0.0
        options = self._ttk_options(
            atol, rtol, equal_nan, exact_dtype, exact_device, strict=content is Content.OBJECTS
        )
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
        """Fails unless values or shapes differ. Another dtype, device or layout is not enough.

        If the only differences are between parts that it cannot see into, such as two iterators,
        the check could never fail, and that is a `UsageError`.

        Args:
            actual, expected: The two values, of any kind that `assertEqual` takes.
            msg: A text to add to the failure.
            atol, rtol: Numbers must differ by more than `atol + rtol * |expected|`.
            equal_nan: Whether a NaN matches a NaN.

        Example:
            self.assertNotEqual(model.state_dict(), state_before_the_step)
        """
        content = content_of(actual, expected) if atol is None and rtol is None else Content.DATA
        plain = content in (Content.PLAIN, Content.UNSEEN)
        if plain:
            atol = rtol = 0.0
        is_unittests = plain and not equal_nan
        found = []
        if not (is_unittests and content is Content.PLAIN):
            strict = content is Content.OBJECTS
            options = self._ttk_options(
                atol, rtol, equal_nan, exact_dtype=False, values_only=True, strict=strict
            )
            found = mismatches(actual, expected, options)
        if found and all(mismatch.advice for mismatch in found):
            place = found[0].path and f"in {found[0].path}, "
            raise UsageError(f"assertNotEqual could never fail: {place}{found[0].advice}")
        if is_unittests:
            super().assertNotEqual(actual, expected, msg)
        elif not found:
            text = f"{brief(actual, 200)} and {brief(expected, 200)} are equal, within tolerance"
            raise self.failureException(self._formatMessage(msg, text))

    def _ttk_options(self, *args: Any, **kwargs: Any) -> Options:
        """Adds this variant's `@tolerance`, its device's defaults and its equality functions."""
        kwargs.update(override=self._ttk_tolerance(), defaults=self._ttk_defaults)
        kwargs.update(by_registered_function=self._ttk_ask_registered, keeps_identity=True)
        return Options(*args, **kwargs)

    def _ttk_ask_registered(self, actual: object, expected: object) -> str | bool | None:
        """Calls the function that `addTypeEqualityFunc` has for the type of both values, if any."""
        function = self._type_equality_funcs.get(cls := type(actual))
        if function is None or cls is not type(expected):
            return None
        if isinstance(function, str):
            if function in _UNITTESTS_OWN:
                return None
            function = getattr(self, function)
        # What is computed from a tensor has the tensor's type, and would be passed back forever.
        key = cls if isinstance(actual, torch.Tensor) else (id(actual), id(expected))
        if key in (before := self._ttk_being_asked):
            return None
        self._ttk_being_asked = before | {key}
        try:
            return ask_function(function, actual, expected, self.failureException)
        finally:
            self._ttk_being_asked = before

    def _ttk_tolerance(self) -> tuple[float | None, float | None] | None:
        case = self._ttk_case
        if case is not None and case.source.rules and (rules := case.rules(Tolerance)):
            return rules[0].atol, rules[0].rtol
        return None
