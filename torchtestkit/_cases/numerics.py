"""Assertions on gradients and on the accuracy of low-precision results."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .._base.errors import UsageError
from .._numerics import accuracy, without_doubles
from .._numerics.derivatives import outside_inference_mode
from .._numerics.gradcheck import DEFAULT_ATOL, Gradcheck
from .._values.compare import render
from .._values.compare.mismatch import Mismatch
from .assertions import Assertions


class Numerics(Assertions):
    """The part of `TestCase` that checks derivatives and accuracy."""

    def assertGradcheck(
        self,
        fn: Callable[..., Any],
        /,
        *args: Any,
        order: int = 1,
        forward: bool = False,
        eps: float = 1e-6,
        atol: float = DEFAULT_ATOL,
        rtol: float = 1e-3,
        msg: Any = None,
    ) -> None:
        """Fails unless the derivatives of `fn(*args)` match finite differences, in float64.

        On a device with no float64, such as MPS, the differences are taken on the CPU, and the
        device's gradients must match the CPU's.

        Args:
            fn: A function or a module. A module's parameters are checked too.
            args: Its arguments. The derivatives are by the tensors that require grad or, if none
                does, by all floating ones.
            order: 2 also checks the second derivatives.
            forward: Whether to check forward mode too.
            eps: The step of the finite differences.
            atol, rtol: The tolerances. The default `atol` shrinks where the gradients are small.
            msg: A text to add to the failure.

        Example:
            self.assertGradcheck(torch.softmax, torch.randn(2, 3), -1, order=2)
        """
        if not callable(fn):
            raise UsageError(
                f"assertGradcheck got a {type(fn).__name__} as the function. "
                "Write assertGradcheck(fn, x), and not assertGradcheck(fn(x))."
            )
        _require("order", order, order in (1, 2), "order=1 or order=2")
        _require("eps", eps, _is_number(eps) and eps > 0, "a small step, as in eps=1e-6")
        for name, value in (("atol", atol), ("rtol", rtol)):
            _require(name, value, _is_number(value) and value >= 0, "a finite number from 0 up")
        check, problem = Gradcheck(eps, atol, rtol), None
        with outside_inference_mode():
            if (device := without_doubles.device_of(fn, args)) is None:
                problem = check.problem(fn, args, order, forward)
            else:
                try:
                    problem = without_doubles.problem(check, fn, args, order, forward)
                except without_doubles.NeedsTheDevice as error:
                    reason = f"{device.type} has no float64, and on the CPU the function raises"
                    self.addCleanup(self.skipTest, f"gradients were not checked: {reason}: {error}")
        if problem:
            raise self.failureException(self._formatMessage(msg, problem))

    def assertSQNR(self, actual: Any, expected: Any, msg: Any = None, *, min_db: float) -> None:
        """Fails unless each tensor has `20 * log10(|expected| / |error|) >= min_db`.

        Args:
            actual: A result of low precision, or a container or an object that holds some.
            expected: The right result, of the same structure and shapes and of any dtype.
            msg: A text to add to the failure.
            min_db: The least signal-to-noise ratio, in decibels. Each 20 is one more right digit.

        Example:
            self.assertSQNR(quantized(x), model(x), min_db=30)
        """
        advice = "decibels above 0, which a result of all zeros reaches, as in min_db=30"
        _require("min_db", min_db, _is_number(min_db) and min_db > 0, advice)
        self._ttk_fail_for(accuracy.sqnr_shortfalls(actual, expected, min_db), msg)

    def assertMostlyEqual(
        self,
        actual: Any,
        expected: Any,
        msg: Any = None,
        *,
        max_mismatch: float,
        atol: float | None = None,
        rtol: float | None = None,
        equal_nan: bool = False,
        exact_dtype: bool = True,
    ) -> None:
        """As `assertEqual`, but a share of each tensor's elements may be off by a finite amount.

        Args:
            actual, expected: The two values, of any kind that `assertEqual` takes.
            msg: A text to add to the failure.
            max_mismatch: The share that may differ. 0.01 is one element in 100.
            atol, rtol, equal_nan, exact_dtype: As for `assertEqual`.

        Example:
            self.assertMostlyEqual(fast_round(x), x.round(), max_mismatch=0.01)
        """
        is_share = _is_number(max_mismatch) and 0 <= max_mismatch < 1
        _require("max_mismatch", max_mismatch, is_share, "a share below 1: 0.01 is one in 100")
        options = self._ttk_options(atol, rtol, equal_nan, exact_dtype)
        self._ttk_fail_for(accuracy.excess_mismatches(actual, expected, max_mismatch, options), msg)

    def assertAsAccurate(
        self,
        actual: Any,
        baseline: Any,
        exact: Any,
        msg: Any = None,
        *,
        factor: float = 2,
        atol: float = 0,
    ) -> None:
        """Fails unless `max|actual - exact| <= factor * max|baseline - exact| + atol`.

        Args:
            actual: The result under test. The bound holds for each of its tensors on its own.
            baseline: The result of an implementation that is known to be good enough.
            exact: The result in float64.
            msg: A text to add to the failure.
            factor: How many times the baseline's error is allowed.
            atol: An error that is allowed on top of that.

        Example:
            self.assertAsAccurate(fused(x), plain(x), plain(x.double()))
        """
        _require("msg", msg, not _is_number(msg), f"factor={msg}")
        _require("factor", factor, _is_number(factor) and factor > 0, "a finite number above 0")
        _require("atol", atol, _is_number(atol) and atol >= 0, "a finite number from 0 up")
        self._ttk_fail_for(accuracy.accuracy_shortfalls(actual, baseline, exact, factor, atol), msg)

    def _ttk_fail_for(self, found: list[Mismatch], msg: Any = None) -> None:
        if found:
            raise self.failureException(self._formatMessage(msg, render(found)))


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _require(name: str, value: object, valid: bool, advice: str) -> None:
    if not valid:
        raise UsageError(f"{name}={value!r} cannot be used. Write {advice}.")
