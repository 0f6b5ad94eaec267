"""Turns what the ranks did into the test's events, first cause first. No process is touched."""

from __future__ import annotations

import json
import re
import signal
import unittest
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from .._lifecycle.guards.timeout import Timeout
from .._report.events import Event, Kind
from .._report.tracebacks import is_plumbing
from . import wire
from .channel import Message

# What a collective raises because its peer is gone.
_ECHO = re.compile(
    r"gloo.*(closed by peer|reset by peer|broken pipe|(read|write) error|connection refused)"
    r"|remote process exited",
    re.IGNORECASE | re.DOTALL,
)
_FRAME = re.compile(r'\s*File "(.*)", line ')
_UNITTEST = unittest.__file__.removesuffix("__init__.py")


class RankDied(RuntimeError):
    __module__ = "torchtestkit"


@dataclass
class RankLog:
    rank: int
    events: list[tuple[float, Message]] = field(default_factory=list)
    """Each with the time at which it arrived."""
    ready: bool = False
    done: bool = False
    body_ended: bool = False
    graphs: int = 0
    exit_code: int | None = None
    exit_time: float = 0.0
    ended_by_parent: bool = False
    stacks: str = ""

    @property
    def died(self) -> bool:
        """A clean exit is one with status 0, after saying that the test is done."""
        exited = self.exit_code is not None and not self.ended_by_parent
        return exited and not (self.done and self.exit_code == 0)

    def reported(self, *kinds: Kind) -> bool:
        """Whether one of these ended its test, and not just a subtest."""
        return any(Kind(e["kind"]) in kinds and e["subtest"] is None for _, e in self.events)


def is_echo(event: Message) -> bool:
    error = event["error"]
    return bool(error and error["base"] == "RuntimeError" and _ECHO.search(error["text"]))


def diagnose(
    test: unittest.TestCase, logs: Sequence[RankLog], overdue: str | None
) -> Iterable[Event]:
    """`overdue` says which deadline passed, if one did."""
    alike: dict[str, tuple[float, Message, list[int]]] = {}
    for log in logs:
        others_left = any(_has_cause(other) for other in logs if other is not log)
        for time, event in log.events:
            if not (others_left and is_echo(event)):
                key = json.dumps(event, sort_keys=True)
                alike.setdefault(key, (time, event, []))[2].append(log.rank)
    found = [
        (time, wire.decode(event, test, f"{name_ranks(ranks)}: "))
        for time, event, ranks in alike.values()
    ]
    found += [(log.exit_time, Event(Kind.ERROR, RankDied(_death(log)))) for log in logs if log.died]
    yield from (event for _, event in sorted(found, key=lambda pair: pair[0]))
    if overdue is not None:
        yield Event(Kind.FAILURE, Timeout("\n".join([overdue, *_whereabouts(logs)])))


def _has_cause(log: RankLog) -> bool:
    """Whether this rank had a reason of its own to leave its peers waiting."""
    return log.died or any(
        not is_echo(event) and not (event["subtest"] and Kind(event["kind"]) is Kind.SKIP)
        for _, event in log.events
    )


def name_ranks(ranks: Iterable[int]) -> str:
    """`rank 1`, or `ranks 0, 2-4`."""
    runs: list[list[int]] = []
    for rank in sorted(set(ranks)):
        if runs and runs[-1][-1] == rank - 1:
            runs[-1][1:] = [rank]
        else:
            runs.append([rank])
    plural = len(runs) > 1 or len(runs[0]) > 1
    return f"rank{'s' * plural} " + ", ".join("-".join(map(str, run)) for run in runs)


def _death(log: RankLog) -> str:
    code = log.exit_code or 0
    when = "after its test had ended" if log.done else "before its test had ended"
    if code >= 0:
        return f"rank {log.rank} exited with status {code} {when}."
    name = {number.value: number.name for number in signal.Signals}.get(-code, f"signal {-code}")
    hint = " The out-of-memory killer sends that." if name == "SIGKILL" else ""
    return f"rank {log.rank} was killed by {name} {when}.{hint}\n{_users_stacks(log)}".strip()


def _whereabouts(logs: Sequence[RankLog]) -> list[str]:
    ranks_by_place: dict[str, list[int]] = {}
    for log in logs:
        if not log.died:
            place = "had finished" if log.done else f"still running\n{_users_stacks(log)}".strip()
            ranks_by_place.setdefault(place, []).append(log.rank)
    return [f"{name_ranks(ranks)}: {place}" for place, ranks in ranks_by_place.items()]


def _users_stacks(log: RankLog) -> str:
    """faulthandler's text, without the kit's frames, in the order of a traceback."""
    threads = []
    for block in log.stacks.split("\n\n"):
        frames = [
            line
            for line in reversed(block.splitlines())
            if (frame := _FRAME.match(line))
            and not is_plumbing(frame[1])
            and not frame[1].startswith((_UNITTEST, "<string>"))
        ]
        if frames:
            threads.append("\n".join(["Stack (most recent call last):", *frames]))
    return "\n".join(reversed(threads))
