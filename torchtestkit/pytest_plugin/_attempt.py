"""Runs one attempt at a pytest item inside the guards, over pytest's three phases.

    set-up      wide fixtures | the gate, then the guards begin | function fixtures
    call        the body
    teardown    function fixtures | the guards end | wide fixtures

pytest runs the phases itself, so hooks and plugins see what they would without the kit.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest

from .._devices import health
from .._execution import gate, guards
from .._execution.in_process import Guarded, check_switches
from .._execution.interfaces import Test
from .._execution.recorder import Recorder
from .._execution.running import Execution
from .._outcomes.events import Timeout
from .._ranks.child.assignment import Assignment
from . import _internals
from ._item_test import calling_through
from ._variants import SUPPLIED


class Attempt:
    def __init__(
        self, item: pytest.Function, test: Test, recorder: Recorder, child: Assignment | None = None
    ) -> None:
        """`child` is given in a child process, whose parent keeps the gate and the time."""
        self.item, self.test, self.recorder, self._child = item, test, recorder, child
        self.is_calling = False
        self._execution: Execution | None = None
        """This is set while the guards surround the test."""
        self._seconds = None if child else guards.timeout.seconds_for(test.case)
        self._clock = ExitStack()
        test.is_seeded, recorder.failure_type = True, test.failure_type

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        self._supply_arguments()
        _internals.around_fixtures(self.item, self._set_up)
        yield
        self._stop_clock()

    @contextmanager
    def calling(self) -> Iterator[None]:
        self._start_clock()
        self.is_calling = True
        with calling_through(self.test, self.item, self.recorder):
            yield
        self.is_calling = False
        try:
            health.check()  # The guard checks too, but by then the fixtures have tripped over it.
        except BaseException as error:
            self._record(error)
        self._stop_clock()

    @contextmanager
    def tearing_down(self, nextitem: pytest.Item | None) -> Iterator[None]:
        own = _internals.finalizers(self.item.session).get(self.item, [])
        if self._execution is not None:
            # A conftest's hook may now undo what its set-up hook did before the guards began.
            (hooks := ExitStack()).enter_context(guards.state.lasting())
            self.item.addfinalizer(hooks.close)  # The last finalizer runs first.
            self._start_clock()
        yield
        if own:  # A timeout is no `Exception`, and has ended pytest's loop over the finalizers.
            own.insert(0, partial(_internals.tear_down, self.item.session, nextitem))
            for finish in reversed(own):
                try:
                    finish()
                except BaseException as error:
                    self._record(error)
        self._stop_clock()

    @contextmanager
    def setting_up_a_wide_fixture(self) -> Iterator[None]:
        """A test may ask for a wide fixture late, through `request.getfixturevalue`."""
        if self._execution is None:
            yield
            return
        self._execution.has_lasting_fixture = True
        with guards.state.lasting():
            yield

    def _supply_arguments(self) -> None:
        if (callspec := getattr(self.item, "callspec", None)) and not self.test.case.obstacle:
            if self._child is not None and self._child.place is not None:
                self.test.rank = self._child.place.rank
            for name in callspec.params.get(SUPPLIED, ()):
                callspec.params[name] = self.test.argument(name)

    def _set_up(self, set_up_the_rest: Callable[[], None]) -> None:
        item, test = self.item, self.test
        if self._child is None and not gate.may_run(test.case):
            _pass_gate(test)  # A wide fixture may need the very thing that a skip says is missing.
        for name in item.fixturenames:
            if _internals.scope_of(item, name) != "function":
                _internals.value_of(item, name)
        if self._child is None:
            _pass_gate(test)
            check_switches(test)
            self.recorder.expected_failures = test.expected_failures()
        execution = (
            self._child.prepare(test) if self._child else Execution(test, self.recorder, None)
        )
        guarded, self._execution = Guarded(execution), execution
        item.addfinalizer(partial(self._leave, guarded))  # The first finalizer runs last.
        if not guarded.enter():
            raise self.recorder.events[-1].error or RuntimeError("A guard did not begin.")
        self._start_clock()
        set_up_the_rest()

    def _leave(self, guarded: Guarded) -> None:
        self._execution = None
        guarded.leave()
        self._stop_clock()

    def _start_clock(self) -> None:
        """Each phase has a deadline of its own, since none may fall while pytest is reporting."""
        if self._seconds is not None:
            self._clock.enter_context(guards.timeout.limited(self.item.nodeid, self._seconds))

    def _stop_clock(self) -> None:
        try:
            self._clock.close()
        except Timeout as error:
            self.recorder.raised(error)

    def _record(self, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt):
            raise error
        self.recorder.raised(error)


def _pass_gate(test: Test) -> None:
    if (reason := gate.why_skipped(test)) is not None:
        raise _internals.skipped(reason)
