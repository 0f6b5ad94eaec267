"""Carries out `run`: one lane of runner processes, or several side by side, and a summary."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace

from ... import _expect, _settings
from ..._base import descriptors
from ..._base.errors import UsageError
from ..._base.words import counted
from ..._ci.journal.writer import Journal
from ..._processes import control, janitor
from ..._processes.runners.pool import Runners
from ..._sim import NOTICE
from . import starting
from .last_run import LastRun
from .ledger import Ledger
from .progress import Progress
from .restarts import Lane, Misused
from .units import is_named

_TICK = 0.1


@dataclass(frozen=True)
class Request:
    arguments: Sequence[str]
    """These are `unittest`'s arguments."""
    after: str | None = None
    max_restarts: int = 20
    jobs: int = 1
    only: Sequence[str] | None = None
    """If this is given, only these tests, classes and modules run."""
    first: Sequence[str] = ()
    """These tests, classes and modules run before the others."""
    runners: Runners | None = None
    """If this is given, runner processes are its warm forks."""
    is_cancelled: Callable[[], bool] | None = None
    """If this is given, it is asked often, and the caller handles signals itself.

    Once it says yes, the run ends at once and raises `Cancelled`.
    """


def run(request: Request) -> int:
    """Returns the exit status."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        raise UsageError(
            "torchrun's workers cannot restart alone. "
            "Write torchrun -m unittest. Outside torchrun, unset TORCHELASTIC_RUN_ID."
        )
    descriptors.fill_standard_ones()
    _expect.begin()
    journal, began = Journal.if_wanted("run"), time.perf_counter()
    if _settings.current().simulate == "cuda":
        print(NOTICE, file=sys.stderr)
    try:
        ledger, notice = (_in_one_lane if request.jobs == 1 else _in_lanes)(request, journal)
    except Misused:
        return 2  # The runner process has said why.
    if journal is not None:
        journal.close()
    sys.stderr.write(ledger.report(time.perf_counter() - began, notice))
    _remember(request, ledger, was_stopped=bool(notice))
    if lost := journal and journal.problem:
        print(f"torchtestkit: {lost}", file=sys.stderr)
    return 1 if ledger.problems or notice else 2 if lost else 0 if ledger.has_run else 5


def _in_one_lane(request: Request, journal: Journal | None) -> tuple[Ledger, str | None]:
    if request.runners is None:
        control.adopt_orphans()
    lane = _lane(request, journal)
    with contextlib.nullcontext() if request.is_cancelled else _passing_on_signals([lane]):
        why = lane.to_the_end(request.max_restarts)
    return lane.ledger, why and _stopped(why, lane.ledger.remaining)


def _in_lanes(request: Request, journal: Journal | None) -> tuple[Ledger, str | None]:
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, control.cores() // request.jobs))
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(janitor.temporary_folder())
        if request.runners is None:
            runners = stack.enter_context(contextlib.closing(Runners(starting.HELD)))
            request = replace(request, runners=runners)
        lanes = [
            _lane(
                request,
                journal,
                {"OMP_NUM_THREADS": threads, control.WORKER: f"{n}/{request.jobs}"},
            )
            for n in range(request.jobs)
        ]
        progress = stack.enter_context(
            contextlib.closing(Progress([lane.ledger for lane in lanes]))
        )
        for lane in lanes:
            lane.work_beside_others(folder, progress)
        if request.is_cancelled is None:
            stack.enter_context(_passing_on_signals(lanes))
        with ThreadPoolExecutor(request.jobs) as pool:
            endings = [pool.submit(lane.to_the_end, request.max_restarts) for lane in lanes]
            try:
                while wait(endings, _TICK).not_done:
                    progress.tick()
            except BaseException:
                for lane in lanes:
                    lane.is_cancelled = lambda: True
                raise
        why = next(filter(None, [ending.result() for ending in endings]), None)
        return _joined([lane.ledger for lane in lanes], why)


def _joined(ledgers: list[Ledger], why: str | None) -> tuple[Ledger, str | None]:
    """Returns the ledger of the whole run, and a notice if any test has not had its turn."""
    whole = Ledger.joined(ledgers)
    plans = [ledger.units for ledger in ledgers if ledger.units is not None]
    if not plans:
        return whole, _stopped(why or "the tests could not be loaded", None)
    if any(plan.keys() != plans[0].keys() for plan in plans):
        return whole, "The workers loaded different tests. Ids must be the same on every import."
    claimed = {name for ledger in ledgers for name in ledger.claimed}
    left = [test for name, tests in plans[0].items() if name not in claimed for test in tests]
    left += [test for ledger in ledgers for test in ledger.remaining or ()]
    whole.remaining = left
    has_failed_fast = whole.stops_at_a_failure and whole.problems
    if why is None and (not left or has_failed_fast):
        return whole, None
    return whole, _stopped(why or "a worker ended early", left)


def _lane(
    request: Request, journal: Journal | None, variables: dict[str, str] | None = None
) -> Lane:
    start = (
        starting.cold
        if request.runners is None
        else starting.warm(request.runners, variables or {})
    )
    selection = {"after": request.after, "only": request.only, "first": request.first}
    return Lane(
        {"arguments": request.arguments, **selection},
        start,
        journal,
        request.is_cancelled or (lambda: False),
    )


def _stopped(why: str, left: Sequence[str] | None) -> str:
    rest = "The tests" if left is None else counted(len(left), "test")
    return f"The run stopped because {why}." + f" {rest} did not run." * (left != [])


def _remember(request: Request, ledger: Ledger, *, was_stopped: bool) -> None:
    """A test that failed before stays failed, if this run may not have tried it to its end."""
    if not ledger.has_run:
        return
    last = LastRun.load() or LastRun()
    meant = [*(request.only or ()), *request.first]
    untried = [name for name in meant if any(is_named(t, [name]) for t in ledger.remaining or ())]
    failed = list(dict.fromkeys([*ledger.failed, *(meant if was_stopped else untried)]))
    variables = dict(_settings.current().rerun_variables)
    LastRun(list(request.arguments), variables, failed, last.seconds | ledger.seconds).save()


@contextlib.contextmanager
def _passing_on_signals(lanes: Sequence[Lane]) -> Iterator[None]:
    def end(number: int, frame: object) -> None:
        # A terminal interrupts a lone runner process too, where a debugger may take the signal and
        # go on.
        if number != signal.SIGINT or lanes[1:] or not _is_in_the_foreground():
            for lane in lanes:
                lane.interrupt(number)

    handlers = {n: signal.signal(n, end) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _is_in_the_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except AttributeError:  # A Windows console interrupts all its processes.
        return True
    except OSError:
        return False
