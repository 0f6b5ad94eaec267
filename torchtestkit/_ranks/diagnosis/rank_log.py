"""Records all that is known about one rank of one test, as plain JSON that machines can share."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..._base.words import numbered
from ..._outcomes.events import Kind
from ..._processes.channel import Message

# An echo is the error that a collective raises because its peer is gone.
_ECHO = re.compile(
    r"gloo.*(closed by peer|reset by peer|broken pipe|(read|write) error|connection refused)"
    r"|remote process exited",
    re.IGNORECASE | re.DOTALL,
)


@dataclass
class RankLog:
    rank: int
    events: list[tuple[float, Message]] = field(default_factory=list)
    """Each event is paired with the time at which it arrived."""
    ready: bool = False
    done: bool = False
    body_ended: bool = False
    evidence: Message = field(default_factory=dict)

    at_prompt: bool = False
    progress: Message | None = None
    steady: int = 0
    """This counts how many times in a row the rank has sent its current `progress`."""
    idle: int = 0
    """This counts those of them in which its test's thread had done no work at all."""

    exit_code: int | None = None
    exit_time: float = 0.0
    ended_by_parent: bool = False
    stacks: str = ""
    halt: tuple[str, str] | None = None
    """If the supervisor gave up, this holds the kind of halt and a text that explains it.

    The kind is `timeout`, `deadlock`, `excused` or `lost`.
    """

    @property
    def died(self) -> bool:
        """Whether the rank exited by itself, other than with status 0 after its test was done."""
        exited = self.exit_code is not None and not self.ended_by_parent
        return exited and not (self.done and self.exit_code == 0)

    @property
    def failed(self) -> bool:
        """Whether this rank has settled the verdict, so that nobody need wait for the others."""
        return self.died or any(
            Kind(event["kind"]) in (Kind.FAILURE, Kind.ERROR)
            and not (event["subtest"] or event["foreseen"] or is_echo(event))
            for _, event in self.events
        )

    @property
    def failed_as_expected(self) -> bool:
        return self.reported(Kind.EXPECTED_FAILURE) or any(e["foreseen"] for _, e in self.events)

    def note_progress(self, progress: Message) -> None:
        before = self.progress or {}
        passing = {"work_done": 0, "waits_for_the_system": False}  # A wait that polls varies these.
        is_steady = before | passing == progress | passing
        self.steady = self.steady + 1 if is_steady else 1
        self.idle = self.idle + 1 if before == progress else 1
        self.progress = progress

    def reported(self, *kinds: Kind, subtests: bool = False) -> bool:
        return any(
            Kind(event["kind"]) in kinds and (subtests or event["subtest"] is None)
            for _, event in self.events
        )


def is_echo(event: Message) -> bool:
    error = event["error"]
    while error and not (error["base"] == "RuntimeError" and _ECHO.search(error["text"])):
        # Code may wrap an echo as its cause. An error that was only raised while handling an echo
        # is a new error.
        error = error["linked"] if error["link"] == "__cause__" else None
    return bool(error)


def name_ranks(ranks: Iterable[int]) -> str:
    return numbered("rank", ranks)
