"""Runs a `@given` test as one variant, with its own settings, database key and seeds."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from hypothesis import settings
from hypothesis.errors import StopTest

from .. import _devices, _settings
from .._devices import health
from .._outcomes.events import DeadDevice, kind_of
from .._outcomes.tracebacks import add_note
from . import adapter
from .lockstep import Abandoned, ExampleFailed, Lockstep, SharedDatabase
from .skips import ENDS_THE_TEST, Skips
from .subject import Subject


def explore(
    test: Subject,
    method: Any,
    keywords: Mapping[str, Any],
    run: Callable[..., Any] | None,
) -> Any:
    peers = test.peers
    # Explaining a failure traces every line, the compiler's too.
    chosen = adapter.settings_of(method, explain=peers is None and run is None)
    lockstep = peers and Lockstep(peers)
    if peers is not None:
        database = chosen.database and SharedDatabase(chosen.database, peers)
        # The search for further bugs is timed, and so would end at different examples.
        chosen = settings(chosen, database=database, report_multiple_bugs=False, deadline=None)
    written = method.hypothesis.inner_test
    body = written if run is None else functools.partial(run, written)
    seed, skips = _settings.current().seed, Skips(test.instance)

    @functools.wraps(written)
    def example(*args: Any, **kwargs: Any) -> Any:
        drawn = {name: value for name, value in kwargs.items() if name not in keywords}
        with ExitStack() as stack:
            may_abandon = peers or _devices.present_accelerators()
            lines = stack.enter_context(adapter.transcribed(drawn)) if may_abandon else []
            call = functools.partial(_seeded_and_checked, seed, skips, body, args, kwargs)
            try:
                return lockstep.run(call) if lockstep else call()
            except Abandoned as stop:
                if stop.error is not None and stop.why:
                    heading = f"This example was not shrunk further, because {stop.why}:"
                    add_note(stop.error, "\n    ".join([heading, *lines]))
                raise
            except BaseException as error:
                skips.note(error)  # It may be another rank that failed.
                raise

    torch.manual_seed(seed)
    try:
        with adapter.configured(method, chosen, example, key=test.database_key):
            return method(**keywords)
    except Abandoned as stop:
        own = stop.error
    except ExampleFailed as shrunk:
        own = lockstep.error if lockstep else None
        if own is not None:
            for note in getattr(shrunk, "__notes__", ()):
                add_note(own, note)
    finally:
        skips.report_a_subtest()
        if peers is not None:
            peers.leave()
    if own is not None:
        raise own
    return None  # The rank that failed reports the failure.


def _seeded_and_checked(
    seed: int,
    skips: Skips,
    body: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    torch.manual_seed(seed)
    failure: BaseException | None = None
    try:
        with skips.example():
            return body(*args, **kwargs)
    except BaseException as error:
        if kind_of(error) in ENDS_THE_TEST:
            raise Abandoned(error) from None
        failure = None if isinstance(error, StopTest) else error
        raise
    finally:
        torch.manual_seed(seed)  # A strategy may draw the next example with torch.
        try:
            health.check()
        except DeadDevice:
            # Every later example would fail too, and the simplest of all would be blamed.
            blamed = failure or AssertionError("A device-side assert was tripped.")
            raise Abandoned(blamed, "it left the device unusable") from None
