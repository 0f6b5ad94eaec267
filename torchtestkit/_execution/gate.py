"""The gate decides, when a test's turn comes, whether the test runs or is skipped."""

from __future__ import annotations

import contextlib

from .. import _devices, _settings
from .._base.errors import UsageError
from .._variants.case import Case
from .._variants.rules import Requires, Skip, Slow
from .interfaces import Test
from .requirements import unmet

# An unmet requirement is remembered. Memory may come free later, but by then `setUpClass` may have
# been left out for lack of memory.
_found_unmet: dict[tuple[Requires, str | None], str] = {}


def why_skipped(test: Test) -> str | None:
    """Returns the reason to skip `test`, or `None`. Raises `UsageError` for a misused test."""
    reason = test.why_skipped()
    return _by_case(test.case, ask_when=True) if reason is None else reason


def may_run(case: Case) -> bool:
    """Predicts, before a class's fixtures run, whether `case` will pass the gate.

    No `when=` condition is evaluated, because a condition may depend on those fixtures.
    """
    try:
        return _by_case(case, ask_when=False) is None
    except Exception:
        return False  # The test reports the error when its turn comes.


def _by_case(case: Case, *, ask_when: bool) -> str | None:
    obstacle = case.obstacle
    if obstacle is None:
        return _by_marks(case, ask_when) or _by_device(case)
    if not obstacle.is_error:
        return obstacle.text
    if obstacle.yields_to_skip:
        # A `when=` may ask for a parameter, and this case has none.
        with contextlib.suppress(KeyError, AttributeError):
            if reason := _by_marks(case, ask_when):
                return reason
    raise UsageError(obstacle.text)


def _by_marks(case: Case, ask_when: bool) -> str | None:
    settings = _settings.current()
    if not case.source.rules and not settings.skip_fast:
        return None
    if case.rules(Slow):
        if not (settings.slow or settings.skip_fast):
            return "is slow; PYTORCH_TEST_WITH_SLOW=1 runs it"
    elif settings.skip_fast and not case.source.is_adopted:  # Its project may have its own `slow`.
        return "is not slow, and PYTORCH_TEST_SKIP_FAST is on"
    # Requirements are checked first, so that a `when=` condition can rely on them.
    for needs in case.rules(Requires):
        key = needs, case.variant.device
        if reason := _found_unmet.get(key) or next(unmet(needs, case.variant), None):
            return _found_unmet.setdefault(key, reason)
    for rule in case.source.rules:
        asked = ask_when or rule.where.when is None
        if isinstance(rule, Skip) and asked and rule.where.holds(case.variant):
            return rule.reason
    return None


def _by_device(case: Case) -> str | None:
    device, dtype = case.variant.device, case.variant.dtype
    if device is None or dtype is None or _devices.KNOWN[device].supports(dtype):
        return None
    return f"this {device} device does not support {dtype}"
