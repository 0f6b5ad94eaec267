"""Proves, from the ledger and the ranks' progress, that some ranks can never go on.

There are two proofs, and what neither covers is left to the timeout.

1. A *knot* is a set of ranks, each of which surely waits for a call that only ranks of the set, or
   ranks that have finished, could match. Other ranks may still be running.
2. A *standstill* covers what is less sure, such as a wait in C++ or for a device. Every rank has
   finished or waits with an unmatched call, for longer than any data could still be on its way.

A wait that is true once stays true until another rank makes a call. So the ranks need not send
their progress at the same moment, as long as the ledger is read afterwards.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..._outcomes.events import Kind
from . import report
from .ledger import Entry, Ledger
from .mismatch import OPERATION
from .rank_log import RankLog, name_ranks
from .waits import How, Waiting, need, waiting

PROBE = 0.2
"""The supervisor asks for the ranks' progress at this interval, in seconds."""
STEADY = 3
"""A rank that sends the same progress this many times in a row is not just passing through."""

_PATIENCE = 2.0  # A standstill must last this long, and as long again as its data could take.
_SLOWEST_LINK = 10e6  # In bytes a second.
_TORCH_TIMEOUT = 600.0  # The shortest of the backends' defaults, which no test means to wait out.


@dataclass(frozen=True)
class Deadlock:
    text: str
    excused: bool
    """Whether the deadlock merely follows from a rank's skip or expected failure."""


def find(logs: Sequence[RankLog], ledger: Ledger, seconds: float) -> Deadlock | None:
    """Returns the deadlock that `logs` and `ledger` prove, or `None`.

    `seconds` is the test's timeout. A wait with a shorter timeout ends by itself.
    """
    steady = [log for log in logs if log.steady >= STEADY]
    for log in steady:
        ledger.take_begun(log.rank)
    waits = {}
    for log in steady:
        wait = waiting(log, ledger)
        if wait and wait.entries and all(_lasts(e, log, ledger, seconds) for e in wait.entries):
            waits[log.rank] = wait
    gone = {log.rank for log in logs if _is_gone(log, ledger)}
    stuck = _knot(logs, ledger, waits, gone) or _standstill(logs, ledger, waits, gone)
    if not stuck:
        return None

    awaited = {rank: waits[rank].entries for rank in sorted(stuck)}
    excused = stuck <= _held_up_by_an_excuse(logs, ledger, awaited)
    if excused and not all(log.done or log.rank in stuck for log in logs):
        return None  # The other ranks may yet fail, and a failure beats an excuse.
    heading = _heading(ledger, awaited, gone)
    return Deadlock(f"Deadlock: {heading}.\n{report.table_of(logs, ledger)}", excused)


def _lasts(entry: Entry, log: RankLog, ledger: Ledger, seconds: float) -> bool:
    """Whether a wait for `entry` would outlast the test."""
    assert log.progress is not None
    group, wait = entry.signature.group, log.progress["wait"] or {}
    limits = wait.get("timeout"), entry.signature.timeout, log.progress["timeouts"].get(group.name)
    shortest = min((limit for limit in limits if limit is not None), default=seconds)
    return group not in ledger.broken and shortest >= min(seconds, _TORCH_TIMEOUT)


def _is_gone(log: RankLog, ledger: Ledger) -> bool:
    """Whether the rank will make no more calls, and the ledger has all those that it made."""
    progress = log.progress
    if progress is None or not progress["finished"]:
        return False
    if not progress["alone"] and log.exit_code is None:
        return False
    return progress["calls"] == ledger.calls_of(log.rank) and not ledger.holding(log.rank)


def _is_alone(log: RankLog) -> bool:
    return bool(log.progress and log.progress["alone"])


def _is_impossible(entry: Entry, ledger: Ledger, absent: set[int]) -> bool:
    """Whether `entry` can never end, given that the `absent` ranks make no more calls."""
    if entry.mismatch is not None:
        return entry.mismatch.about == OPERATION and not ledger.unseen
    needed = need(entry, ledger)
    lacking = needed.ranks <= absent if needed.any_will_do else bool(needed.ranks & absent)
    return needed.is_certain and lacking


def _knot(
    logs: Sequence[RankLog], ledger: Ledger, waits: Mapping[int, Waiting], gone: set[int]
) -> set[int]:
    stuck = {rank for rank, wait in waits.items() if wait.how is How.SURELY}
    while True:
        # Another thread of a stuck rank, or its stream, may still make the call that others need.
        absent = gone | {r for r in stuck if _is_alone(logs[r]) and not ledger.holding(r)}
        still = {
            r for r in stuck if any(_is_impossible(e, ledger, absent) for e in waits[r].entries)
        }
        if still == stuck:
            return stuck
        stuck = still


def _standstill(
    logs: Sequence[RankLog], ledger: Ledger, waits: Mapping[int, Waiting], gone: set[int]
) -> set[int]:
    if len(gone) + len(waits) < len(logs):
        return set()
    in_flight = max(sum(entry.signature.size for entry in recent) for recent in ledger.recent)
    probes = (_PATIENCE + in_flight / _SLOWEST_LINK) / PROBE

    def stands(log: RankLog, wait: Waiting) -> bool:
        if (log.idle if wait.how is How.IN_CPP else log.steady) < probes:
            return False
        # A device may merely be busy, if nobody has seen its stream wait for a call.
        is_blocked = wait.how is not How.FOR_DEVICE or ledger.holding(log.rank)
        is_doomed = all(e.mismatch or _is_impossible(e, ledger, gone) for e in wait.entries)
        is_meant = any(entry.signature.may_mismatch for entry in wait.entries)
        return bool(is_blocked and _is_alone(log)) or (is_doomed and not is_meant)

    return set(waits) if all(stands(logs[rank], wait) for rank, wait in waits.items()) else set()


def _held_up_by_an_excuse(
    logs: Sequence[RankLog], ledger: Ledger, awaited: Mapping[int, list[Entry]]
) -> set[int]:
    """Returns the ranks that skipped or failed as expected, and all ranks that they hold up."""
    found = {log.rank for log in logs if log.failed_as_expected or log.reported(Kind.SKIP)}
    peers = {rank: _peers(ledger, entries) for rank, entries in awaited.items()}
    for _ in awaited:
        found |= {rank for rank in awaited if found & peers[rank]}
    return found


def _peers(ledger: Ledger, entries: list[Entry]) -> set[int]:
    """Returns the ranks that these calls wait for, or disagree with."""
    found: set[int] = set()
    for entry in entries:
        found |= {e.rank for e in entry.mismatch.entries} if entry.mismatch else set()
        found |= need(entry, ledger).ranks
    return found


def _heading(ledger: Ledger, awaited: Mapping[int, list[Entry]], gone: set[int]) -> str:
    for entry in (entry for entries in awaited.values() for entry in entries):
        if entry.mismatch is not None:
            return report.disagreement(entry.mismatch)
        if entry.partner is not None:
            return report.abandoned(entry.partner)
    peers = {rank: _peers(ledger, entries) for rank, entries in awaited.items()}
    if cycle := _cycle(peers):
        return f"the ranks wait for each other: rank {' -> '.join(map(str, cycle))}"
    finished = gone & set().union(*peers.values())
    return f"{name_ranks(finished or gone)} finished without a call that others wait for"


def _cycle(peers: Mapping[int, set[int]]) -> list[int]:
    """Returns ranks of which each waits for the next, and the last is the first, or else none."""
    ranks = set(peers)
    while ends := {rank for rank in ranks if not peers[rank] & ranks}:
        ranks -= ends
    path = sorted(ranks)[:1]
    while path and path[-1] not in path[:-1]:
        path.append(min(peers[path[-1]] & ranks))
    return path[path.index(path[-1]) :] if path else []
