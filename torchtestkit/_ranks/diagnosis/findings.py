"""Says what was wrong with the ranks' calls, once the ranks have ended."""

from __future__ import annotations

from collections.abc import Sequence

from ..._base.words import counted
from ..._outcomes.events import Kind
from ..protocol.record import MAKING
from . import report
from .ledger import Ledger
from .rank_log import RankLog, name_ranks
from .waits import need

_MOST_SHOWN = 8
_IF_MEANT = "If that is on purpose, make the calls inside `with torchtestkit.mismatch_allowed():`."


def mismatch(ledger: Ledger, *, even_if_raised: bool) -> str | None:
    """Describes the first calls that matched up but disagreed.

    A call that raised has told the test itself, and the calls after it may be out of step.
    """
    for found in [] if ledger.unseen else ledger.mismatches:
        is_told = found.entries[0].signature.group in ledger.broken
        if not found.is_meant and (even_if_raised or not is_told):
            calls = report.table_of_calls(found.entries, ledger.size)
            return f"Mismatch: {report.disagreement(found)}.\n{calls}\n{_IF_MEANT}"
    return None


def unmatched(logs: Sequence[RankLog], ledger: Ledger) -> str | None:
    """Describes the calls that no peer matched, although every rank ran its test to the end."""
    kinds = Kind.FAILURE, Kind.ERROR, Kind.EXPECTED_FAILURE
    for log in logs:
        is_cut_short = log.reported(*kinds, subtests=True) or log.reported(Kind.SKIP)
        if is_cut_short or log.halt or not log.done or ledger.unseen:
            return None
    # Nothing waits for a daemon thread, so a call that only it could match stays unmatched.
    busy = {log.rank for log in logs if not log.progress or log.progress["has_lasting_threads"]}
    entries = [
        entry
        for entry in ledger.unmatched()
        if not (entry.signature.may_mismatch or entry.signature.name in MAKING)
        and entry.signature.group not in ledger.broken
        and not need(entry, ledger).ranks & busy  # A thread there might still have matched it.
    ]
    if not entries:
        return None
    peers = name_ranks(rank for entry in entries for rank in need(entry, ledger).ranks)
    calls = report.table_of_calls(entries[:_MOST_SHOWN], ledger.size)
    return (
        f"Unmatched: {peers} finished without matching {counted(len(entries), 'call')}.\n"
        f"{calls}\n{_IF_MEANT}"
    )


def blind_spots(ledger: Ledger) -> list[str]:
    return [
        f"torchtestkit could not check this test's collectives: on {name_ranks(ranks)}, {what}."
        for what, ranks in ledger.unseen.items()
    ]
