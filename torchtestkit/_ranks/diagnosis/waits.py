"""Works out what a rank is waiting for, from its progress and the ledger."""

from __future__ import annotations

import linecache
import re
from dataclasses import dataclass
from enum import Enum

from ..protocol.record import MAKING, POINT_TO_POINT
from .ledger import Entry, Ledger
from .rank_log import RankLog

_READS_THE_DEVICE = re.compile(
    r"\.(item|cpu|tolist|numpy|nonzero|to|equal|allclose)\(|synchronize\("
    r"|\b(float|int|bool|print)\(|^\s*(assert|if|elif|while)\b"
)
# A backend may finish these on some members while others have yet to call them.
_MAY_END_EARLY = ("broadcast", "scatter", "gather", "reduce", "all_to_all", "monitored_barrier")


class How(Enum):
    SURELY = "in a recorded call, or in `Work.wait` for one"
    IN_CPP = "idle where C++ waits for calls, but does not say for which"
    FOR_DEVICE = "at a line that reads from the device, whose stream has unmatched calls"


@dataclass(frozen=True)
class Waiting:
    how: How
    entries: list[Entry]
    """The calls that the rank may be waiting for, and that cannot end as things stand."""


@dataclass(frozen=True)
class Need:
    """Says which ranks must call something before a call can end."""

    ranks: set[int]
    any_will_do: bool
    is_certain: bool


def waiting(log: RankLog, ledger: Ledger) -> Waiting | None:
    """Returns `None` for a rank that is running, has finished, or has moved on since it spoke."""
    progress, rank = log.progress, log.rank
    if progress is None or progress["finished"] or progress["calls"] != ledger.calls_of(rank):
        return None
    entries, holding = ledger.open[rank], ledger.holding(rank)
    numbers = progress["wait"]["calls"] if progress["wait"] else []
    if holding and any(ledger.is_held(rank, number) for number in numbers):
        return Waiting(How.FOR_DEVICE, [holding])
    if numbers:
        found = filter(None, (ledger.find(rank, number) for number in numbers))
        calls = [ledger.overtaker_of(entry) or entry for entry in found]
        return Waiting(How.SURELY, [e for e in calls if e.number in entries or is_abandoned(e)])
    source = linecache.getline(*progress["innermost"][:2])
    if "sleep(" in source:
        return None
    on_device = [entry for entry in entries.values() if entry.signature.on_device]
    waits_in_cpp = progress["wait"] or progress["inside"] == "c10d" or ".wait()" in source
    if waits_in_cpp and log.idle > 1 and not (holding or progress["waits_for_the_system"]):
        made_calls = [entry for entry in entries.values() if entry.signature.name not in MAKING]
        return Waiting(How.IN_CPP, made_calls)
    if on_device and (progress["inside"] or _READS_THE_DEVICE.search(source)):
        return Waiting(How.FOR_DEVICE, [holding] if holding else on_device)
    return None


def is_abandoned(message: Entry) -> bool:
    return message.partner is not None and message.partner.is_dropped


def need(entry: Entry, ledger: Ledger) -> Need:
    signature, group = entry.signature, entry.signature.group
    others = set(group.members) - {entry.rank}
    if entry.partner is not None:
        return Need({entry.partner.rank}, any_will_do=False, is_certain=False)
    if signature.name in POINT_TO_POINT:
        any_will_do = entry.source is None
        ranks = others if entry.source is None else {entry.source}
        is_certain = not ledger.mailbox_of(entry).is_contested
    else:
        ranks = ledger.missing_from(entry)
        any_will_do = signature.name in _MAY_END_EARLY
        is_certain = ranks == others or not any_will_do
    # In a world that leaves some ranks out, any rank could still join under a member's number.
    is_open = group.world_size < ledger.size and not all(ledger.has_joined(r, group) for r in ranks)
    return Need(ranks, any_will_do, is_certain and not is_open and not ledger.unseen)
