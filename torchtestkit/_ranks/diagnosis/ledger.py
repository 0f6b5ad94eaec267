"""Matches up the calls in the ranks' records, and forgets each call once it has been matched.

The members of a group issue collectives in the same order. Messages between two ranks, in one group
and with one tag, arrive in the order in which they were sent. A call on a device is *held* while
its rank's stream waits for an earlier call, although the host has gone on.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..protocol import record
from ..protocol.record import GroupId, Signature
from .mismatch import OPERATION, ROOT, difference

_RECENT = 64
_MOST_HELD = 10_000  # No stream is this far behind: the backend has got past the wait somehow.


@dataclass(eq=False)
class Entry:
    """Represents one call of one rank."""

    rank: int
    number: int
    signature: Signature
    source: int | None = None
    """A receive has this sender. It is `None` while that could be any rank."""
    turn: int = 0
    """A collective has this number in its group."""
    mismatch: Mismatch | None = None
    partner: Entry | None = None
    """A message that has been matched has this other end."""
    has_raised: bool = False
    is_dropped: bool = False
    is_out_of_order: bool = False
    """Whether it is unknown which of several messages this receive got."""


@dataclass(eq=False)
class Mismatch:
    about: str
    entries: list[Entry]

    @property
    def is_meant(self) -> bool:
        return any(entry.signature.may_mismatch for entry in self.entries)


@dataclass
class Mailbox:
    """Holds the unmatched messages to one rank, in one group and with one tag."""

    sends: list[Entry] = field(default_factory=list)
    receives: list[Entry] = field(default_factory=list)

    @property
    def is_contested(self) -> bool:
        """Whether a receive from any source may have taken one of the messages."""
        return bool(self.sends) and any(entry.source is None for entry in self.receives)


class Ledger:
    def __init__(self, size: int) -> None:
        self.size = size
        self.open: list[dict[int, Entry]] = [{} for _ in range(size)]
        """For each rank and by number, these calls are unmatched, or matched but in a mismatch."""
        self.recent: list[deque[Entry]] = [deque(maxlen=_RECENT) for _ in range(size)]
        self.mismatches: list[Mismatch] = []
        self.unseen: dict[str, set[int]] = defaultdict(set)
        """This maps each thing that was done out of the records' sight to the ranks that did it."""
        self.broken: set[GroupId] = set()
        """A call has raised in each of these groups, so its members may be out of step."""
        self._signatures: list[dict[int, Signature]] = [{} for _ in range(size)]
        self._begun: list[dict[int, Entry]] = [{} for _ in range(size)]
        """The backend may yet refuse these calls, and then they do not count."""
        self._held: list[deque[Entry | int]] = [deque() for _ in range(size)]
        """Each stream has calls, and the numbers of calls that it must wait for."""
        self._turns: dict[GroupId, Counter[int]] = defaultdict(Counter)
        self._collectives: dict[tuple[GroupId, int], list[Entry]] = defaultdict(list)
        self._mailboxes: dict[tuple[GroupId, int | None, int], Mailbox] = defaultdict(Mailbox)

    def read(self, rank: int, lines: Iterable[list[Any]]) -> None:
        """Takes in the next lines of a rank's record."""
        begun = self._begun[rank]
        for word, first, *rest in lines:
            match word:
                case record.BEGUN:
                    signature = self._signatures[rank][rest[0]]
                    begun[first] = Entry(rank, first, signature, signature.peer)
                    self.recent[rank].append(begun[first])
                case record.TAKEN if first in begun:
                    self._take(begun.pop(first))
                case record.SIGNATURE:
                    self._signatures[rank][first] = Signature.from_json(rest[0])
                case record.RAISED:
                    self._raised(rank, first)
                case record.AWAITED:
                    self._held[rank].append(first)
                case record.SOURCE:
                    self._resolve(rank, first, rest[0])
                case record.DROPPED if entry := self.find(rank, first):
                    entry.is_dropped = True
                case record.UNSEEN:
                    self.unseen[first].add(rank)
        self._run_streams(_MOST_HELD)

    def take_begun(self, rank: int) -> None:
        """Counts the calls that a rank has not come back from: it is blocked there, or is dead."""
        while self._begun[rank]:
            self._take(self._begun[rank].pop(min(self._begun[rank])))
        self._run_streams(_MOST_HELD)

    def close(self) -> None:
        """Matches all that can be matched, once the ranks have ended."""
        for rank in range(self.size):
            self.take_begun(rank)
        self._run_streams(0)
        for box in list(self._mailboxes.values()):
            for entry in box.receives if box.is_contested else ():
                entry.is_out_of_order = True
            box.receives.sort(key=lambda entry: entry.source is None)
            self._deliver(box)

    def find(self, rank: int, number: int) -> Entry | None:
        """Returns a call that is open or recent."""
        recent = (entry for entry in reversed(self.recent[rank]) if entry.number == number)
        return self.open[rank].get(number) or next(recent, None)

    def calls_of(self, rank: int) -> int:
        return self.recent[rank][-1].number if self.recent[rank] else 0

    def holding(self, rank: int) -> Entry | None:
        """Returns the call that the rank's stream is waiting for."""
        held = self._held[rank]
        return self.open[rank][held[0]] if held and isinstance(held[0], int) else None

    def is_held(self, rank: int, number: int) -> bool:
        return any(isinstance(e, Entry) and e.number == number for e in self._held[rank])

    def has_joined(self, rank: int, group: GroupId) -> bool:
        return rank in self._turns[group]

    def missing_from(self, collective: Entry) -> set[int]:
        group = collective.signature.group
        return {rank for rank in group.members if self._turns[group][rank] <= collective.turn}

    def mailbox_of(self, message: Entry) -> Mailbox:
        return self._mailboxes[_address(message)]

    def overtaker_of(self, receive: Entry) -> Entry | None:
        """Returns the receive from any source that has taken the message meant for `receive`.

        That one has ended, and is unmatched here only because its message went to `receive`. So
        `receive` lacks just what the other seems to lack. It is the latest receives that go short.
        """
        signature, source = receive.signature, receive.signature.peer
        if signature.name != "recv" or source is None or receive.partner is None:
            return None
        box = self._mailboxes.get(_address(receive), Mailbox())
        takers = [e for e in box.receives if e.signature.peer is None and e.source == source]
        later = [
            entry
            for entry in self.recent[receive.rank]
            if entry.number > receive.number and entry.partner is not None
            if entry.signature.peer == source and _address(entry) == _address(receive)
        ]
        return takers[0] if len(takers) > len(later) and not box.is_contested else None

    def unmatched(self) -> Iterator[Entry]:
        return (e for entries in self.open for e in entries.values() if e.mismatch is None)

    def _take(self, entry: Entry) -> None:
        if entry.signature.on_device and self._held[entry.rank]:
            self._held[entry.rank].append(entry)
        else:
            self._issue(entry)

    def _run_streams(self, most_held: int) -> None:
        """Issues the held calls whose turn has come. One rank's call may free another's stream."""
        has_moved = True
        while has_moved:
            has_moved = False
            for entries, held in zip(self.open, self._held, strict=True):
                while held and (held[0] not in entries or len(held) > most_held):
                    has_moved = True
                    if isinstance(entry := held.popleft(), Entry):
                        self._issue(entry)

    def _issue(self, entry: Entry) -> None:
        signature, group = entry.signature, entry.signature.group
        self.open[entry.rank][entry.number] = entry
        if signature.name in record.POINT_TO_POINT:
            box = self.mailbox_of(entry)
            (box.sends if signature.name == "send" else box.receives).append(entry)
            self._deliver_if_clear(box, entry)
            return
        turns = self._turns[group]
        entry.turn = 0 if signature.name in record.MAKING else max(turns[entry.rank], 1)
        turns[entry.rank] = entry.turn + 1
        entries = self._collectives[group, entry.turn]
        self._compare(entry, entries)
        entries.append(entry)
        if len(entries) == len(group.members):
            self._settle(self._collectives.pop((group, entry.turn)))

    def _deliver_if_clear(self, box: Mailbox, latest: Entry) -> None:
        if not box.is_contested:
            self._deliver(box)
        if not (box.sends or box.receives):
            del self._mailboxes[_address(latest)]

    def _deliver(self, box: Mailbox) -> None:
        for receive in box.receives[:]:
            if not box.sends:
                return
            send = next((s for s in box.sends if receive.source in (s.rank, None)), None)
            if send is not None:
                box.sends.remove(send)
                box.receives.remove(receive)
                send.partner, receive.partner = receive, send
                self._compare(receive, [] if receive.is_out_of_order else [send])
                self._settle([send, receive])

    def _resolve(self, rank: int, number: int, source: int) -> None:
        entry = self.open[rank].get(number)
        if entry is None or entry.source is not None:
            return
        box = self.mailbox_of(entry)
        # A receive that names its source can overtake one that does not.
        rivals = [other for other in box.receives if other.signature.peer == source]
        for other in [entry, *rivals] if rivals else ():
            other.is_out_of_order = True
        entry.source = source
        self._deliver_if_clear(box, entry)

    def _compare(self, entry: Entry, others: list[Entry]) -> None:
        if others and others[0].mismatch is not None:
            entry.mismatch = others[0].mismatch
            entry.mismatch.entries.append(entry)
            return
        for other in others:
            if about := difference(entry.rank, entry.signature, other.rank, other.signature):
                mismatch = Mismatch(about, [*others, entry])
                if about in (OPERATION, ROOT) or not mismatch.is_meant:  # Those two never end.
                    self.mismatches.append(mismatch)
                    for each in mismatch.entries:
                        each.mismatch = mismatch
                return

    def _settle(self, entries: list[Entry]) -> None:
        for entry in entries:
            if entry.mismatch is None:
                del self.open[entry.rank][entry.number]

    def _raised(self, rank: int, number: int) -> None:
        refused = self._begun[rank].pop(number, None)
        if entry := self.find(rank, number):
            entry.has_raised = True
            if refused is None:
                self.broken.add(entry.signature.group)


def _address(message: Entry) -> tuple[GroupId, int | None, int]:
    signature = message.signature
    receiver = signature.peer if signature.name == "send" else message.rank
    return signature.group, receiver, signature.tag
