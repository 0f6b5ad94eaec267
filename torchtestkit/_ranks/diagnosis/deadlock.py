"""Proves, from the progress that each rank reports, that some ranks can never go on.

What cannot be proved is left to the timeout. A collective is *impossible* if another member of its
group

1. has a different collective pending under the same number;
2. has finished its test without issuing the collective; or
3. has not issued it, and surely waits for an impossible collective itself.

A rank is *stuck* if it is waiting, its progress has stayed the same several times in a row, and
every collective that it may be waiting for is impossible. Each of these facts stays true once it is
true, so the ranks need not send their progress at the same moment.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..._base.paths import short_path
from ..._outcomes.events import Kind
from ..._processes.channel import Message
from .rank_log import RankLog, name_ranks

STEADY = 3
"""A rank that sends the same progress this many times in a row is not just passing through."""

_TORCH_TIMEOUT = 1800.0  # This is a group's default timeout, which no test means to wait out.


@dataclass(frozen=True)
class Deadlock:
    text: str
    excused: bool
    """Whether the deadlock merely follows from a rank's skip or expected failure."""


def find(logs: Sequence[RankLog], seconds: float) -> Deadlock | None:
    """Returns the deadlock that `logs` prove, or `None`.

    `seconds` is the test's timeout. A collective with a shorter timeout ends by itself.
    """
    seen = {log.rank: log.progress for log in logs if log.progress is not None}
    finished = {rank for rank, progress in seen.items() if progress["finished"]}
    lasting = min(seconds, _TORCH_TIMEOUT)
    awaited = {
        rank: progress["pending"][-1:] if progress["waiting"] == "last" else progress["pending"]
        for rank, progress in seen.items()
        if rank not in finished and progress["waiting"] != "no" and logs[rank].steady >= STEADY
    }
    awaited = {
        r: cs for r, cs in awaited.items() if cs and all(c["timeout"] >= lasting for c in cs)
    }
    # gloo can finish a rooted collective without every member, so rule 3 applies only when every
    # rank is waiting or finished.
    all_standing = len(finished) + len(awaited) == len(logs)

    gone = {rank for rank in finished if not seen[rank]["has_workers"]}
    stuck = set(awaited)
    while True:
        held = {r for r in stuck if seen[r]["waiting"] == "last" and seen[r]["alone"]}
        absent = gone | (held if all_standing else set())
        still = {r for r in stuck if all(_impossible(r, c, seen, absent) for c in awaited[r])}
        if still == stuck:
            break
        stuck = still
    if not stuck:
        return None

    clashes = [c for r in sorted(stuck) for c in awaited[r] if _clashes(c, seen)]
    excused = stuck <= _held_up_by_an_excuse(logs, {rank: awaited[rank] for rank in stuck})
    if excused and not all(log.done or log.rank in stuck for log in logs):
        return None  # The other ranks may yet fail, and a failure beats an excuse.
    if clashes:
        heading = f"the ranks disagree about collective {clashes[0]['number']}"
    elif finished:
        heading = f"{name_ranks(finished)} finished without a collective that others wait for"
    else:
        heading = "the ranks wait for each other in different groups"
    table = _table({rank: _row(rank, seen, len(logs)) for rank in range(len(logs))})
    return Deadlock(f"Deadlock: {heading}.\n{table}", excused)


def _held_up_by_an_excuse(
    logs: Sequence[RankLog], awaited: Mapping[int, list[Message]]
) -> set[int]:
    """Returns the ranks that skipped or failed as expected, and all ranks that they hold up."""
    found = {log.rank for log in logs if log.failed_as_expected or log.reported(Kind.SKIP)}
    for _ in awaited:
        found |= {r for r, cs in awaited.items() if any(found & set(c["members"]) for c in cs)}
    return found


def _impossible(
    rank: int, collective: Message, seen: Mapping[int, Message], absent: set[int]
) -> bool:
    return _clashes(collective, seen) or any(
        _has_not_issued(seen[member], collective)
        for member in absent.intersection(collective["members"]) - {rank}
    )


def _clashes(collective: Message, seen: Mapping[int, Message]) -> bool:
    return any(
        (other["group"], other["number"]) == (collective["group"], collective["number"])
        and other["name"] != collective["name"]
        for member in collective["members"]
        for other in seen.get(member, {}).get("pending", ())
    )


def _has_not_issued(progress: Message, collective: Message) -> bool:
    last = progress["issued"].get(collective["group"])
    if progress["forgotten"] and not last:
        # Other groups' collectives may have pushed this group's out of the flight recorder.
        return False
    return last is None or bool(last < collective["number"])


def _row(rank: int, seen: Mapping[int, Message], world_size: int) -> tuple[str, ...]:
    progress = seen.get(rank)
    if progress is None or progress["finished"]:
        return ("running" if progress is None else "finished", "", "")
    file, line, source = progress["place"]
    doing = "running"
    if progress["pending"] and progress["waiting"] != "no":
        collective = progress["pending"][-1 if progress["waiting"] == "last" else 0]
        doing = " ".join([collective["name"], *map(str, collective["shapes"])])
        if len(collective["members"]) < world_size:
            doing += f" among {name_ranks(collective['members'])}"
    return (doing, f"{short_path(file)}:{line}", source)


def _table(rows: Mapping[int, tuple[str, ...]]) -> str:
    alike: dict[tuple[str, ...], list[int]] = {}
    for rank, row in rows.items():
        alike.setdefault(row, []).append(rank)
    lines = [(name_ranks(ranks), *row) for row, ranks in alike.items()]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
