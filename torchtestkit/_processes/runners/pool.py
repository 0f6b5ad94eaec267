"""Starts runners on warm forks, and learns from each which libraries the next should find ready."""

from __future__ import annotations

import contextlib
import enum
import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ... import _settings
from .. import control, fork_safety, janitor, libraries
from ..remote import Refused, ServerLost, WarmProcess
from ..starter import Order
from ..surroundings import Surroundings

_POLL = 0.03  # Another thread may take the report of a runner's exit off the shared channel.


class Warmth(enum.IntEnum):
    """Says how much the warm process may import ahead of the project's own code."""

    NOTHING = 0
    TORCH = 1
    LIBRARIES = 2


class Runners:
    """Keeps the warm process. Several threads may start runners and wait for them."""

    def __init__(self, always: Sequence[str]) -> None:
        """The warm process imports the modules in `always`, and what earlier runners imported."""
        self._always, self._lock = always, threading.RLock()
        self._folder, self._count = janitor.lasting_folder(), 0
        self._holders: list[WarmProcess] = []
        """The last one starts runners. Earlier ones may still have runners to report on."""
        self._is_current, self._wants_a_standby = False, True
        self._learned: dict[str, None] = {}
        self.warmth = Warmth.LIBRARIES
        self.held_files: set[str] = set()
        """These are the files of the libraries that the warm process or a runner has used."""
        self.project_files: set[str] = set()
        if _settings.current().start_method == "spawn":
            self._cool(Warmth.NOTHING, "TORCHTESTKIT_START_METHOD is spawn")
        elif hazard := fork_safety.platform_hazard():
            self._cool(Warmth.NOTHING, hazard)

    def start(self, module: str, arguments: list[Any], variables: Mapping[str, str]) -> Runner:
        """Starts a process that calls `main(*arguments)` of `module`, with more `variables`."""
        return Runner(self, {"module": module, "arguments": arguments, "variables": {**variables}})

    def get_ready(self) -> None:
        """Has the warm process import now what the next runner would have to wait for."""
        with self._lock:
            self._order([])

    def close(self) -> None:
        while self._holders:
            self._holders.pop().close()

    def launch(self, call: dict[str, Any]) -> tuple[WarmProcess, int, Path]:
        """Returns the runner's parent, its id, and the file for its notes."""
        with self._lock:
            self._count += 1
            notes = self._folder / str(self._count)
            child = {"name": str(notes), "arguments": [call, str(notes)]}
            (pid,) = self._order([child])
            return self._holders[-1], pid, notes

    def exit_code(self, holder: WarmProcess, notes: Path) -> int | None:
        with self._lock:
            reports = holder.channel.receive()
            holder.exits += reports or ()
            for report in holder.exits:
                if report["child"] == str(notes):
                    holder.exits.remove(report)
                    return int(report["exit_code"])
            return None if reports is not None else -9  # A runner does not outlive its parent.

    def learn(self, notes: Path) -> bool:
        """Takes in the notes of a runner that has ended. Returns whether it must start again."""
        try:
            told = json.loads(notes.read_bytes())
        except (OSError, ValueError):  # It was killed, or it crashed.
            return False
        notes.unlink()
        with self._lock:
            self._cool(Warmth(told["warmth"]), told["why"])
            self._learned |= dict.fromkeys(told["libraries"])
            self._wants_a_standby = told["had_ranks"] or told["gave_up"]
            self.held_files.update(told["library_files"])
            self.project_files.update(told["project_files"])
        return bool(told["gave_up"])

    def _order(self, children: list[dict[str, Any]]) -> list[int]:
        while True:  # Each refusal lowers the warmth, and a cold holder refuses nothing.
            surroundings = Surroundings.of_this_process()
            if not (self._is_current and self._holders[-1].answers()):
                self._holders.append(_start_holder(surroundings))
                self._is_current = True
            held = list(self._to_hold())
            terms = {
                "surroundings": vars(surroundings),
                "is_a_fork": self.warmth > Warmth.NOTHING,
                "holds_libraries": not all(map(libraries.is_core, {*held} - {*self._always})),
                "wants_a_standby": self._wants_a_standby,
            }
            each = [child | {"arguments": [*child["arguments"], terms]} for child in children]
            order = Order(
                f"{__package__}.runner",
                each,
                self.warmth > Warmth.NOTHING,
                held,
                vars(surroundings),
            )
            try:
                answer = self._holders[-1].start(order)
                self.held_files.update(answer.get("library_files", ()))
                return list(answer["pids"])
            except Refused as refusal:
                lower = Warmth.TORCH if terms["holds_libraries"] else Warmth.NOTHING
                self._cool(lower, f"importing them {refusal}")
            except ServerLost:
                self._is_current = False
                if self.warmth is Warmth.NOTHING:
                    raise
                self._cool(Warmth(self.warmth - 1), "the warm process died while importing them")

    def _to_hold(self) -> Iterable[str]:
        yield from self._always
        for name in self._learned:
            if self.warmth is Warmth.LIBRARIES or libraries.is_core(name):
                yield name

    def _cool(self, warmth: Warmth, why: str) -> None:
        if warmth < self.warmth:
            self.warmth, self._is_current = warmth, False
            what = "libraries other than torch" if warmth else "torch and all libraries"
            print(f"torchtestkit: each run imports {what} anew, because {why}.", file=sys.stderr)


def _start_holder(surroundings: Surroundings) -> WarmProcess:
    def start(module: str, arguments: list[object], output: object) -> Any:
        # The holder replaces the usual `module`, and takes no `output`: its runners print where
        # this process does.
        return control.start_interpreter(f"{__package__}.holder", arguments, surroundings, None)

    return WarmProcess(surroundings, start=start)


class Runner:
    """Has what the kit needs of `subprocess.Popen`, for a child of the warm process."""

    def __init__(self, pool: Runners, call: dict[str, Any]) -> None:
        self._pool, self._call = pool, call
        self.returncode: int | None = None
        self._holder, self.pid, self._notes = pool.launch(call)

    def wait(self, timeout: float = 30) -> int:
        deadline = time.monotonic() + timeout
        while self.returncode is None:
            code = self._pool.exit_code(self._holder, self._notes)
            if code is None and (left := deadline - time.monotonic()) <= 0:
                raise subprocess.TimeoutExpired("a runner", timeout)
            if code is None:
                select.select([self._holder.channel], [], [], min(left, _POLL))
            elif self._pool.learn(self._notes):
                self._holder, self.pid, self._notes = self._pool.launch(self._call)
            else:
                self.returncode = code
        return self.returncode

    def send_signal(self, number: int) -> None:
        if self.returncode is None:
            with contextlib.suppress(OSError):
                os.kill(self.pid, number if os.name == "posix" else signal.SIGTERM)

    def kill(self) -> None:
        """Ends the runner and waits for it. The warm process ends what the runner has started."""
        for _ in range(100):  # A runner that has just given up is started again by `wait`.
            if self.returncode is None:
                control.kill_alone(self.pid)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self.wait(0.1)
