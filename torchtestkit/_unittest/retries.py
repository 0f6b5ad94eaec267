"""Under `TORCHTESTKIT_RETRIES`, tries a failed test again. pytest's plugin has its own loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import _settings
from .._base.errors import UsageError
from .._ci import afresh
from .._ci.journal import records
from .._outcomes import tracebacks
from .._outcomes.events import PASSED, DeadDevice, Event, Kind
from .._ranks.parent import torchrun


@dataclass
class Retried:
    verdict: Sequence[Event]
    earlier: list[dict[str, Any]] = field(default_factory=list)
    """These are the journal's fields for each attempt that the verdict replaces."""
    dead_device: DeadDevice | None = None
    """This is set if the test passed in another process, having ruined the device of this one."""


def retry(
    first: Sequence[Event], again: Callable[[], Sequence[Event]], rerun: str, *, is_compiled: bool
) -> Retried:
    """Returns the first pass, or else the `first` verdict: not even a skip wipes out a failure."""
    latest, earlier = first, list[dict[str, Any]]()
    for left in range(_settings.current().retries, 0, -1):
        errors = [event.error for event in latest if event.is_problem and event.error]
        if not errors or any(isinstance(error, UsageError) for error in errors):
            break
        for error in errors:
            tracebacks.trim(error)
        earlier.append(records.outcome(latest))
        if dead := _dead_device(latest):
            most = 0 if torchrun.team() else left
            more = afresh.attempts_to_pass(rerun, most, is_compiled=is_compiled)
            return Retried([PASSED], earlier * more, dead) if more else Retried(latest)
        for error in errors:
            tracebacks.release_keeping_lines(error)
        latest = again()
        if any(e.kind is Kind.PASS for e in latest) and not any(e.is_problem for e in latest):
            return Retried(latest, earlier)
    if _dead_device(latest):
        return Retried(latest)  # The run must hear of it.
    for event in first if earlier else ():
        if event.is_problem and event.error:
            tracebacks.add_note(event.error, f"It did not pass in {len(earlier) + 1} attempts.")
    return Retried(first)


def _dead_device(verdict: Sequence[Event]) -> DeadDevice | None:
    return next((e.error for e in verdict if isinstance(e.error, DeadDevice)), None)
