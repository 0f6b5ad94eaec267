"""Puts ranks and their calls into words: one aligned row for each rank, with the user's line."""

from __future__ import annotations

import linecache
from collections.abc import Iterable, Iterator, Sequence

from ..._base.paths import short_path
from ..protocol.record import POINT_TO_POINT
from .ledger import Entry, Ledger, Mismatch
from .mismatch import OPERATION
from .rank_log import RankLog, is_echo, name_ranks
from .waits import How, waiting

Row = tuple[str, str, str]
"""What a rank does, where, and the source of that line."""

_MOST_SHOWN = 3


def call(entry: Entry, size: int) -> str:
    """Returns text such as `recv [2, 4] float32 from rank 1, tag 7`."""
    signature, members = entry.signature, entry.signature.group.members
    shapes = [str(shape) for shape in signature.shapes or ()]
    shown = [*shapes[:_MOST_SHOWN], *["..."] * (len(shapes) > _MOST_SHOWN)]
    words = [signature.name, *shown, signature.dtype, signature.reduce_op]
    if signature.name in POINT_TO_POINT or signature.peer is not None:
        words.append("to" if signature.name in ("send", "reduce", "gather") else "from")
        words.append("any rank" if signature.peer is None else name_ranks([signature.peer]))
    text = " ".join(filter(None, words))
    if signature.tag:
        text += f", tag {signature.tag}"
    if signature.name == "all_to_all" or signature.name.endswith(("gather", "scatter")):
        for verb, counts in (("gives", signature.gives), ("takes", signature.takes)):
            if counts is not None and (entry.mismatch or isinstance(counts, list)):
                text += f", {verb} {counts}{'' if isinstance(counts, list) else ' each'}"
    if len(members) < size:
        text += f" among {name_ranks(members)}"
    elif signature.group.name != "0":
        text += f" in group {signature.group.name[:8]}"
    return text


def disagreement(mismatch: Mismatch) -> str:
    entry = mismatch.entries[0]
    is_message = entry.signature.name in POINT_TO_POINT
    subject = "a message" if is_message else f"collective {entry.turn}"
    about = subject if mismatch.about == OPERATION else f"the {mismatch.about} of {subject}"
    return f"the ranks disagree about {about}"


def abandoned(message: Entry) -> str:
    _, place, _ = _row_at(message, "")
    return (
        f"rank {message.rank} let go of the work of its {message.signature.name} at {place}, "
        "which cancels it. Keep the work, and call its wait()"
    )


def doing(log: RankLog, ledger: Ledger) -> str | None:
    """Says what a rank is waiting in, or returns `None` if it is not known to be waiting."""
    if (wait := waiting(log, ledger)) is None:
        return None
    numbers = log.progress["wait"]["calls"] if log.progress and log.progress["wait"] else None
    entries = wait.entries or [e for n in numbers or () if (e := ledger.find(log.rank, n))]
    if not entries:
        return None if numbers is None else "a call that the kit could not see"
    text = call(entries[0], ledger.size)
    text += f" and {len(entries) - 1} more" if entries[1:] else ""
    return f"{text}, on its device" if wait.how is How.FOR_DEVICE else text


def table_of(logs: Sequence[RankLog], ledger: Ledger) -> str:
    """Says where each of these ranks is, and what it has left unmatched."""
    return table(row for log in logs for row in _rows_of(log, ledger))


def table_of_calls(entries: Iterable[Entry], size: int) -> str:
    ordered = sorted(entries, key=lambda entry: entry.rank)
    return table((entry.rank, _row_at(entry, call(entry, size))) for entry in ordered)


def table(rows: Iterable[tuple[int, Row]]) -> str:
    alike: dict[Row, list[int]] = {}
    for rank, row in rows:
        alike.setdefault(row, []).append(rank)
    lines = [(name_ranks(ranks), *row) for row, ranks in alike.items()]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _rows_of(log: RankLog, ledger: Ledger) -> Iterator[tuple[int, Row]]:
    rank, progress = log.rank, log.progress
    done = [entry for entry in ledger.recent[rank] if entry.turn or entry.signature.shapes]
    last = done[-1] if done else None
    after = f" after {call(last, ledger.size)}" if last else ""
    if cut_off := _cut_off(log, ledger):
        yield rank, _row_at(cut_off, call(cut_off, ledger.size))
        return
    if log.done or (progress and progress["finished"]):
        yield rank, _row_at(last, f"finished{after}") if last else ("finished", "", "")
    else:
        text = doing(log, ledger) or f"running{after}"
        yield rank, _row(text, *(progress["place"] if progress else ("", 0)))
    # A send to the wrong rank, or with the wrong tag, explains why a receive is not matched.
    wait = waiting(log, ledger)
    shown = wait.entries[:1] if wait else [last] if log.done else []
    others = [e for e in ledger.open[rank].values() if e not in shown and e.signature.shapes]
    for entry in others[:_MOST_SHOWN]:
        state = "mismatched" if entry.mismatch else "unmatched"
        yield rank, _row_at(entry, f"{state}: {call(entry, ledger.size)}")


def _cut_off(log: RankLog, ledger: Ledger) -> Entry | None:
    """Returns the call that the rank was in when a peer's exit made the call raise."""
    echo = next((event for _, event in log.events if is_echo(event)), None)
    if echo is None:
        return None
    lines = {(file, line) for file, line, _ in echo["error"]["places"]}
    there = [e for e in ledger.recent[log.rank] if (e.signature.file, e.signature.line) in lines]
    entries = there or list(ledger.recent[log.rank])
    return next((entry for entry in entries if entry.has_raised), entries[-1] if entries else None)


def _row_at(entry: Entry, text: str) -> Row:
    return _row(text, entry.signature.file, entry.signature.line)


def _row(text: str, file: str, line: int) -> Row:
    place = f"{short_path(file)}:{line}" if file else ""
    return text, place, linecache.getline(file, line).strip()
