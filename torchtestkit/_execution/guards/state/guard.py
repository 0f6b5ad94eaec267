"""The guard that puts back, after each test, every value that was given to `register_state`."""

from __future__ import annotations

import functools
import operator
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

from .... import _settings
from ...._variants.variant import Variant
from ... import plugins, running
from ...plugins import State
from . import compiler, configs, flags, modes, process, third_parties, tracking, variables
from .changes import UNKNOWN, describe, replay, same, unless_undone
from .imports import Import, Watch, WatchedLock, innermost

_Step = tuple[object, Callable[[], list[str]]]
"""What an error calls a state, and a function that restores the state and describes its leaks."""


class _Restoring(Watch):
    """Reads the states when it is entered, and puts them back when it is left."""

    def __enter__(self) -> None:
        self.others = _others_steps() if plugins.others_states else []
        self.before = self.read()
        super().__enter__()

    def __exit__(self, error_type: object, *error: object) -> None:
        super().__exit__(error_type, *error)
        # A third party's setter may change torch's state, so the kit's own list is restored last.
        failures: list[str] = []
        leaks = _take(self.others, failures) if self.others else []
        try:
            is_unchanged = self.read() == self.before  # This is all that most tests pay for.
        except Exception:  # Taking the states one by one will name the getter that raised.
            is_unchanged = False
        if not is_unchanged:
            with warnings.catch_warnings():  # Some of torch's setters warn whenever they are used.
                warnings.simplefilter("ignore")
                leaks += _take(_kits_steps(self.before, self.imports), failures)
        if failures:
            raise RuntimeError(f"After this test, these cannot be restored: {'; '.join(failures)}")
        if leaks and error_type is None and _settings.current().strict_state:
            raise AssertionError("\n  ".join(["This test leaked global state:", *leaks]))


def restore_state(test_id: str, variant: Variant) -> AbstractContextManager[None]:
    """Restores the states, and under `STRICT_STATE` fails a test that left any of them changed."""
    # A rank rightly leaves its process group and its device set, and then its process ends.
    return _Restoring(list if running.current().is_in_child else _kits_reader())


@contextmanager
def lasting() -> Iterator[None]:
    """Lets what the block changes outlive the running test, as a module's fixture must."""
    guard = innermost()
    if not isinstance(guard, _Restoring):
        yield
        return
    starts, imports = guard.read(), guard.imports[:]
    theirs = [(state, third_parties.read(state)) for state in plugins.others_states.values()]
    try:
        yield
    finally:
        guard.before = list(map(replay, starts, guard.read(), guard.before))
        guard.imports = imports  # What the block has imported is among those changes.
        changed = [state for state, start in theirs if third_parties.has_changed(state, start)]
        guard.others = [step for step in guard.others if all(step[0] is not s for s in changed)]


def read_all() -> list[Any]:
    """Returns the kit's own states, for `changes_since`."""
    return _kits_reader()()


def changes_since(before: Sequence[Any]) -> list[str]:
    """Describes how the states differ from `before`, and puts none of them back."""
    lines = []
    for state, old, new in zip(plugins.kits_states, before, read_all(), strict=True):
        if old is not UNKNOWN and new is not UNKNOWN:
            policy = tracking.policies[state.name]
            blameless = policy.excuse(policy.keep(old, new), new)
            lines += describe(state.name, policy.label, policy.shown(blameless), policy.shown(new))
    return lines


@functools.cache
def _kits_reader() -> Callable[[], list[Any]]:
    """Registers the kit's own states, and returns a function that reads them all.

    This waits for the first test, because some settings exist once for each device of the run.
    States are restored in this order, so a setting comes before those that its setter changes.
    """
    for part in (modes, flags, variables, compiler, configs, process):
        part.register()
    compiler.hide_from_dynamo(WatchedLock.__enter__, WatchedLock.__exit__)
    getters = [state.get for state in plugins.kits_states]
    call = getattr(operator, "call", lambda get: get())  # From Python 3.11.
    return lambda: [*map(call, getters)]


def _take(steps: Sequence[_Step], failures: list[str]) -> list[str]:
    """Takes every step, whichever of them fail, and returns the leaks that they found."""
    leaks = []
    for name, restore in steps:
        try:
            leaks += restore()
        except Exception as error:
            failures.append(f"{name} ({type(error).__name__}: {error})")
    return leaks


def _others_steps() -> list[_Step]:
    return [
        (state, partial(third_parties.restore, state, third_parties.read(state)))
        for state in tuple(plugins.others_states.values())
    ]


def _kits_steps(before: Sequence[Any], imports: Sequence[Import]) -> list[_Step]:
    return [
        (state.name, partial(_restore, state, before[index], index, imports))
        for index, state in enumerate(plugins.kits_states)
    ]


def _restore(state: State, before: Any, index: int, imports: Sequence[Import]) -> list[str]:
    """Restores one of the kit's states, whose values are at `index` in each of the `imports`."""
    # Each state is read in its turn, because restoring one setting can change the next.
    if same(before, after := state.get()) or after is UNKNOWN:
        return []
    policy = tracking.policies[state.name]
    wanted = blameless = before
    for modules, starts, ends in imports:
        start, end = starts[index], ends[index]
        if wanted is UNKNOWN:
            wanted = blameless = end
        elif not same(start, end):
            blameless = replay(start, end, blameless)
            # A module that failed, or was removed again, runs anew when it is next imported.
            if policy.outlives_import and any(name in sys.modules for name in modules):
                wanted = replay(policy.excuse(start, end), end, wanted)
    if wanted is UNKNOWN:
        return []
    wanted = policy.keep(unless_undone(before, wanted, after), after)
    blameless = policy.excuse(policy.keep(unless_undone(before, blameless, after), after), after)
    if not same(wanted, after):
        state.set(wanted)
    return describe(state.name, policy.label, policy.shown(blameless), policy.shown(after))
