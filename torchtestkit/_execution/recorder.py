"""Gathers the events of one test, so that no verdict is given before the guards have ended."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from .._hypothesis.peers import Peers
from .._outcomes.events import (
    Event,
    Kind,
    Subtest,
    Timeout,
    bugs_in,
    is_never_foreseen,
    kind_of,
)
from .._outcomes.evidence import Evidence
from .._outcomes.tracebacks import add_note
from .._variants.rules import Xfail


@dataclass(eq=False)
class Recorder:
    on_event: Callable[[Event], None] | None = None
    """This function hears of each event at once, in case the process dies before a verdict."""
    terminal: Callable[[], AbstractContextManager[object]] = nullcontext
    """This context suspends the runner's capture of the streams, for a debugger in a child."""
    peers: Peers | None = None
    """In a rank, this is how a property test reaches the other ranks."""

    failure_type: type[BaseException] = AssertionError
    expected_failures: Sequence[Xfail] = ()

    events: list[Event] = field(default_factory=list)
    evidence: Evidence = field(default_factory=Evidence)
    in_body: bool = False
    """Whether the test's function is running now, as opposed to a fixture or a guard."""
    body_ended: bool = False
    """Whether the test's function has returned. No test passes without that."""

    @property
    def problems(self) -> list[Event]:
        """Returns the failures and errors so far that no expected-failure mark describes."""
        return [event for event in self.events if event.is_problem and not event.foreseen]

    def add(self, event: Event) -> None:
        self.events.append(event)
        if self.on_event is not None:
            self.on_event(event)

    def raised(
        self, error: BaseException, *, in_body: bool = False, subtest: Subtest | None = None
    ) -> None:
        """Records an exception as an event. Only the test's body can fail in an expected way."""
        if isinstance(error, Timeout):
            subtest = None  # It is the whole test that ran out of time.
        if subtest is None and any(event.error is error for event in self.events):
            return  # An error is recorded as it leaves the body, and then reaches the front end.
        kind = kind_of(error, self.failure_type)
        if kind in (Kind.SKIP, Kind.EXPECTED_FAILURE):
            self.add(Event(kind, error, str(error), subtest if kind is Kind.SKIP else None))
            return

        bugs = bugs_in(error)
        in_body = in_body and not is_never_foreseen(error)
        candidates = self.expected_failures if in_body else ()
        for rule in candidates:
            if rule.accepts(error) or all(map(rule.accepts, bugs)):
                self.add(Event(kind, error, rule.reason, subtest, foreseen=True))
                return
        if candidates:
            add_note(error, f"This is not the expected failure ({candidates[0].reason}).")
        inexcusable = is_never_foreseen(error) or any(isinstance(bug, SystemExit) for bug in bugs)
        in_body = in_body and not inexcusable
        self.add(Event(kind, error, subtest=subtest, in_body=in_body, inexcusable=inexcusable))
