"""Turns what the ranks did into the test's events, first cause first. No process is touched."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence

from ..._outcomes.crashes import describe, users_stacks
from ..._outcomes.events import Event, Kind, Timeout
from ..._outcomes.tracebacks import add_note
from ..._processes.channel import Message
from ..protocol import wire
from . import findings, report
from .ledger import Ledger
from .rank_log import RankLog, is_echo, name_ranks

Namer = Callable[[Iterable[int]], str]


class RankDied(RuntimeError):
    __module__ = "torchtestkit"


def diagnose(
    logs: Sequence[RankLog],
    ledger: Ledger,
    name: Namer = name_ranks,
    failure_type: type[BaseException] = AssertionError,
) -> list[Event]:
    """Returns the ranks' own events, with what the ledger adds to them or finds by itself."""
    stopped = list(_of_a_halt(logs, ledger, name, failure_type))
    ledger.close()
    events = _own_events(logs, name, failure_type)
    first = next((event.error for event in events if event.is_problem), None)
    has_died = any(log.died for log in logs)
    is_stuck = any(log.halt and log.halt[0] == "deadlock" for log in logs)
    mismatch = None if is_stuck else findings.mismatch(ledger, even_if_raised=first is not None)
    if mismatch is not None and first is not None and not has_died:
        add_note(first, f"\n{mismatch}")  # The test has a verdict of its own, which this explains.
    elif text := mismatch or findings.unmatched(logs, ledger):
        events.insert(0, _fatal(Kind.FAILURE, failure_type(text)))
    others = [log for log in logs if not _has_problem(log)]
    if first is not None and others:
        add_note(first, f"\nThe other ranks:\n{report.table_of(others, ledger)}")
    return events + stopped


def _own_events(
    logs: Sequence[RankLog], name: Namer, failure_type: type[BaseException]
) -> list[Event]:
    alike: dict[str, tuple[float, Message, list[int]]] = {}
    for log in logs:
        others_left = any(_has_cause(other) for other in logs if other is not log)
        for time, event in log.events:
            if not (others_left and is_echo(event)):
                key = json.dumps(event, sort_keys=True)
                alike.setdefault(key, (time, event, []))[2].append(log.rank)
    found = [
        (time, wire.decode(e, failure_type, f"{name(ranks)}: "))
        for time, e, ranks in alike.values()
    ]
    for log in logs:
        if log.died:
            found.append((log.exit_time, _fatal(Kind.ERROR, RankDied(_death(log, name)))))
    return [event for _, event in sorted(found, key=lambda pair: pair[0])]


def _of_a_halt(
    logs: Sequence[RankLog], ledger: Ledger, name: Namer, failure_type: type[BaseException]
) -> Iterator[Event]:
    # Under torchrun each supervisor halts by itself, and an excused halt must not hide the others.
    match next((log.halt for log in logs if log.halt and log.halt[0] != "excused"), None):
        case ("timeout", text):
            yield _fatal(
                Kind.FAILURE, Timeout("\n".join([text, *_whereabouts(logs, ledger, name)]))
            )
        case ("deadlock", text):
            yield _fatal(Kind.FAILURE, failure_type(text))
        case ("lost", text):
            yield _fatal(Kind.ERROR, RankDied(text))


def _fatal(kind: Kind, error: BaseException) -> Event:
    return Event(kind, error, inexcusable=True)


def _has_cause(log: RankLog) -> bool:
    """Whether this rank had a reason of its own to leave its peers waiting."""
    return bool(log.died or log.halt) or any(
        not is_echo(event) and not (event["subtest"] and Kind(event["kind"]) is Kind.SKIP)
        for _, event in log.events
    )


def _has_problem(log: RankLog) -> bool:
    kinds = (Kind(event["kind"]) for _, event in log.events if not is_echo(event))
    return log.died or any(kind in (Kind.FAILURE, Kind.ERROR) for kind in kinds)


def _death(log: RankLog, name: Namer) -> str:
    when = "after its test had ended" if log.done else "before its test had ended"
    how = describe(name([log.rank]), log.exit_code or 0, when)
    return f"{how}\n{users_stacks(log.stacks)}".strip()


def _whereabouts(logs: Sequence[RankLog], ledger: Ledger, name: Namer) -> list[str]:
    """Says where each rank was at the timeout, starting with ranks that keep the rest waiting."""
    ranks_by_place: dict[tuple[int, str], list[int]] = {}
    for log in logs:
        if log.done:
            place = (2, "had finished")
        elif doing := report.doing(log, ledger):
            place = (1, f"waiting in {doing}\n{users_stacks(log.stacks)}")
        else:
            place = (0, f"still running\n{users_stacks(log.stacks)}")
        if not log.died:
            ranks_by_place.setdefault(place, []).append(log.rank)
    return [f"{name(ranks)}: {text}".strip() for (_, text), ranks in sorted(ranks_by_place.items())]
