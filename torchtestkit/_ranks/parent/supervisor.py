"""Watches the ranks of one test until all are gone. Every wait here has a deadline."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager

from ..._outcomes.events import Kind
from ..._processes import control
from ..._processes.channel import Message
from ..._processes.remote import START_SECONDS
from ..diagnosis import deadlock
from ..diagnosis.deadlock import PROBE
from ..diagnosis.rank_log import RankLog, is_echo
from .connections import Connections
from .output import Relay
from .records import Records
from .terminal import Prompts, converse, post_mortem
from .torchrun import Team

_GRACE = 3.0  # After a failure, the other ranks get this long to report and to clean up.
_EXIT = 30.0  # Ranks that were released or killed get this long to exit.
_DUMP = 5.0  # Ranks get this long to write their stacks.
_TEAM_TICK = 0.01  # Other workers' ranks cannot wake this process, so they are polled this often.


class Supervisor:
    """Watches the ranks in `pids`. Under torchrun, news of the other ranks comes from `team`."""

    def __init__(
        self,
        pids: Mapping[int, int],
        records: Records,
        connections: Connections,
        relay: Relay,
        terminal: Callable[[], AbstractContextManager[object]],
        team: Team | None,
    ) -> None:
        self.logs = [RankLog(rank) for rank in range(records.ledger.size)]
        self.own = [self.logs[rank] for rank in pids]
        self.imported: list[str] = []
        self._pids, self._connections, self._relay = pids, connections, relay
        self._records, self._terminal, self._team = records, terminal, team
        self._prompts = Prompts()
        self._debugged = 0.0
        self._failed_at = math.inf
        self._next_probe = self._now() + PROBE
        self._probed: set[int] = set()
        self._released: set[int] = set()

    def watch(self, seconds: float) -> None:
        starting = "The ranks took longer to start than the limit"
        running = "The test ran longer than its timeout"
        ready = self._run_stage(lambda log: log.ready, START_SECONDS, starting)
        if ready and self._run_stage(lambda log: log.done, seconds, running):
            self._release(self.own)
            if not self._wait_for_exits(_EXIT):
                self._halt("timeout", f"The ranks had not exited {_EXIT:g} s after the test.")
        if any(log.halt and log.halt[0] == "timeout" for log in self.logs):
            self._end_ranks(control.abort, _DUMP)

    def finish(self) -> bool:
        """Kills the ranks that are left. Returns whether the server saw every rank exit."""
        return self._end_ranks(control.kill_alone, _EXIT)

    def _now(self) -> float:
        """Reads a clock that stands still while someone is at a debugger's prompt."""
        return time.monotonic() - self._debugged

    def _run_stage(self, reached: Callable[[RankLog], bool], seconds: float, late: str) -> bool:
        """Waits until every rank satisfies `reached` or has exited. Returns false on giving up."""
        deadline = self._now() + seconds
        while not all(log.exit_code is not None or reached(log) for log in self.logs):
            if any(log.halt for log in self.logs):
                return False
            if self.logs[1:] and any(log.failed for log in self.logs):
                # The failure is the cause, and the other ranks are only waiting for the failed
                # rank.
                self._failed_at = min(self._failed_at, self._now())
                if self._now() > self._failed_at + _GRACE:
                    return False
            elif self._now() > deadline:
                self._halt("timeout", f"{late} of {seconds:g} s.")
                continue
            self._pump(deadline - self._now())
            if all(log.ready or log.done or log.exit_code is not None for log in self.logs):
                self._release(list(filter(_should_leave, self.own)))
                self._probe(seconds)
        return True

    def _probe(self, seconds: float) -> None:
        if self._now() < self._next_probe or any(log.at_prompt for log in self.logs):
            return
        self._next_probe = self._now() + PROBE
        self._relay.forward()
        self._records.read()
        may_prove = self._records.has_all and self._failed_at == math.inf
        if may_prove and (found := deadlock.find(self.logs, self._records.ledger, seconds)):
            self._halt("excused" if found.excused else "deadlock", found.text)
        for rank in self._pids.keys() - self._probed - self._released:
            self._probed.add(rank)
            self._connections.send(rank, probe=True)

    def _halt(self, kind: str, text: str) -> None:
        for log in self.own:
            log.halt = (kind, text)
        self._share()

    def _release(self, logs: list[RankLog]) -> None:
        for log in logs:
            if log.rank not in self._released:
                self._released.add(log.rank)
                self._connections.send(log.rank, release=True)

    def _end_ranks(self, send_signal: Callable[[int], None], seconds: float) -> bool:
        for log in self.own:
            if log.exit_code is None:
                log.ended_by_parent = True
                send_signal(self._pids[log.rank])
        return self._wait_for_exits(seconds)

    def _wait_for_exits(self, seconds: float) -> bool:
        deadline = self._now() + seconds
        while any(log.exit_code is None for log in self.own):
            if self._now() > deadline:
                return False
            self._pump(PROBE)
        return True

    def _pump(self, seconds: float) -> None:
        tick = PROBE if self._team is None else _TEAM_TICK
        began, is_debugging = time.monotonic(), any(log.at_prompt for log in self.logs)
        for rank, message in self._connections.receive(min(seconds, tick) if seconds > 0 else tick):
            self._note(self.logs[rank], message)
        self._share()
        if is_debugging:
            self._debugged += time.monotonic() - began
        if turn := self._prompts.next():
            self._ask_user(*turn)

    def _ask_user(self, rank: int, prompt: str) -> None:
        began = time.monotonic()
        with self._terminal():
            self._relay.forward()
            self._connections.send(rank, typed=converse(prompt))
        self._debugged += time.monotonic() - began

    def _share(self) -> None:
        if self._team is not None:
            self._team.post("log", vars(self.own[0]))
            for log in self.logs:
                if log.rank not in self._pids:
                    vars(log).update(self._team.read("log", log.rank) or {})

    def _note(self, log: RankLog, message: Message) -> None:
        match message:
            case {"exit_code": code}:
                log.exit_code, log.exit_time, log.at_prompt = code, time.time(), False
                self._prompts.leave(log.rank)
            case _ if log.ended_by_parent:
                pass  # What the rank says now is only about its peers being killed.
            case {"ready": _}:
                log.ready = True
            case {"event": event}:
                log.events.append((time.time(), event))
            case {"warning": warning}:
                self._relay.warn(warning)
            case {"progress": progress}:
                log.note_progress(progress)
                self._probed.discard(log.rank)
            case {"prompt": prompt}:
                log.at_prompt = True
                self._prompts.add(log.rank, prompt)
            case {"resumed": _}:
                log.at_prompt = False
                self._prompts.leave(log.rank)
            case {"post_mortem": event}:
                is_first = not (post_mortem.was_held or is_echo(event))
                post_mortem.was_held |= is_first
                self._connections.send(log.rank, typed="granted" if is_first else "refused")
            case {"has_quit": has_quit}:
                post_mortem.has_quit = has_quit
            case {"done": body_ended, "events": count}:
                if count != len(log.events):  # The test may have mocked what sends the events.
                    log.halt = ("lost", f"Part of the report of rank {log.rank} did not arrive.")
                log.done, log.body_ended, log.steady = True, body_ended, 0
                log.evidence = message["evidence"]
                self.imported += message["imported"]


def _should_leave(log: RankLog) -> bool:
    """Whether to let a rank exit early, which frees its waiting peers to clean up and end.

    A rank that skipped stays until its last collective has surely been received: cutting that
    collective short would hide a failure that a peer has yet to reach.
    """
    if not log.done:
        return False
    if log.reported(Kind.FAILURE, Kind.ERROR, Kind.EXPECTED_FAILURE, subtests=True):
        return True
    return log.reported(Kind.SKIP) and log.steady >= deadlock.STEADY
