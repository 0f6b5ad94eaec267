"""All that is known about one rank of one test. It is plain JSON, so machines can share it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..._base.words import numbered
from ..._outcomes.events import Kind
from ..._processes.channel import Message

# What a collective raises because its peer is gone.
_ECHO = re.compile(
    r"gloo.*(closed by peer|reset by peer|broken pipe|(read|write) error|connection refused)"
    r"|remote process exited",
    re.IGNORECASE | re.DOTALL,
)


@dataclass
class RankLog:
    rank: int
    events: list[tuple[float, Message]] = field(default_factory=list)
    """Each with the time at which it arrived."""
    ready: bool = False
    done: bool = False
    body_ended: bool = False
    evidence: Message = field(default_factory=dict)

    at_prompt: bool = False
    progress: Message | None = None
    steady: int = 0
    """How many progress reports in a row were equal to that one."""

    exit_code: int | None = None
    exit_time: float = 0.0
    ended_by_parent: bool = False
    stacks: str = ""
    halt: tuple[str, str] | None = None
    """Why its supervisor gave up: `timeout`, `deadlock`, `excused` or `lost`, and how."""

    @property
    def died(self) -> bool:
        """A clean exit is one with status 0, after saying that the test is done."""
        exited = self.exit_code is not None and not self.ended_by_parent
        return exited and not (self.done and self.exit_code == 0)

    @property
    def failed(self) -> bool:
        """Whether it has settled the verdict, so that the other ranks need not be waited for."""
        return self.died or any(
            Kind(event["kind"]) in (Kind.FAILURE, Kind.ERROR)
            and not (event["subtest"] or event["foreseen"] or is_echo(event))
            for _, event in self.events
        )

    @property
    def failed_as_expected(self) -> bool:
        return self.reported(Kind.EXPECTED_FAILURE) or any(e["foreseen"] for _, e in self.events)

    def reported(self, *kinds: Kind, subtests: bool = False) -> bool:
        return any(
            Kind(event["kind"]) in kinds and (subtests or event["subtest"] is None)
            for _, event in self.events
        )


def is_echo(event: Message) -> bool:
    error = event["error"]
    while error and not (error["base"] == "RuntimeError" and _ECHO.search(error["text"])):
        # Code may wrap it. But an error that was only raised while handling it is a new one.
        error = error["linked"] if error["link"] == "__cause__" else None
    return bool(error)


def name_ranks(ranks: Iterable[int]) -> str:
    return numbered("rank", ranks)
