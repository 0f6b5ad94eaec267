"""Under torchrun, every worker runs the same tests, and the workers agree through its store."""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist

from ... import _settings
from ..._execution.guards.timeout import seconds_in_a_child
from ..._execution.interfaces import Executor, Test
from ..._execution.recorder import Recorder
from ..._outcomes.events import Kind
from ..._processes.remote import START_SECONDS
from ..protocol import stores, wire

_POLL = 0.005
_QUIET_SECONDS = 3.0
_FAREWELL = 60.0
_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


class OutOfStep(RuntimeError):
    __module__ = "torchtestkit"


@functools.cache
def team() -> Team | None:
    if "TORCHELASTIC_RUN_ID" not in os.environ or not dist.is_available():
        return None
    # A process that a test starts inherits torchrun's variables, but is not one of its workers.
    pid = str(os.getpid())
    return Team() if os.environ.setdefault("_TTK_TORCHRUN_WORKER", pid) == pid else None


class Team:
    """Connects this worker to the other workers of the torchrun job."""

    def __init__(self) -> None:
        self._turn = 0
        self._broken: str | None = None
        self.rank = 0  # A worker that cannot join reports for itself.
        try:
            self._join()
        except Exception as error:
            self._broken = (
                f"This process cannot join torchrun's job: {str(error).rstrip('.')}. If it was "
                "not started by torchrun, unset TORCHELASTIC_RUN_ID."
            )

    def _join(self) -> None:
        for name in _VARIABLES:
            if name not in os.environ:
                raise LookupError(f"{name} is not set")
        self.host = os.environ["MASTER_ADDR"]
        self.local_rank = int(os.environ["LOCAL_RANK"])
        self.local_size = int(os.environ["LOCAL_WORLD_SIZE"])
        store, self.rank, self.size = _rendezvous(self.host, int(os.environ["MASTER_PORT"]))
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        self._store = dist.PrefixStore(f"torchtestkit/{attempt}", store)  # type: ignore[attr-defined]
        atexit.register(self._leave, os.getpid())

    def post(self, topic: str, value: object) -> None:
        """Publishes this worker's `value` on `topic` for the current test, replacing any other."""
        self._store.set(f"{self._turn}/{topic}/{self.rank}", json.dumps(value))

    def read(self, topic: str, rank: int) -> Any:
        key = f"{self._turn}/{topic}/{rank}"
        return json.loads(self._store.get(key)) if self._store.check([key]) else None

    def take(self, topic: str, rank: int) -> Any:
        """Reads a value that no other worker needs, and removes it from the store."""
        if (value := self.read(topic, rank)) is not None:
            self._store.delete_key(f"{self._turn}/{topic}/{rank}")
        return value

    def gather(self, topic: str, value: object, seconds: float = START_SECONDS) -> list[Any]:
        """Returns every worker's value. Once a worker has been missed, every later call raises."""
        if self._broken is not None:
            raise OutOfStep(self._broken)
        self.post(topic, [value])
        deadline, values = time.monotonic() + seconds, []
        for rank in range(self.size):
            while True:
                gone = self._store.check([f"gone/{rank}"])
                gave_up = self.read("events", rank) is not None
                if (posted := self.read(topic, rank)) is not None:
                    break
                if gave_up:
                    raise RuntimeError(f"torchrun's worker {rank} could not go on with this test.")
                if gone:
                    raise self._break(f"torchrun's worker {rank} has ended its run.")
                if time.monotonic() > deadline:
                    raise self._break(f"torchrun's worker {rank} is over {seconds:g} s behind.")
                time.sleep(_POLL)
            values += posted
        return values

    def gate(self, test: str, why_skipped: Callable[[], str | None]) -> str | None:
        """Begins a test or a class. Returns a reason to skip it if any worker has such a reason."""
        if self._broken is not None:
            raise OutOfStep(self._broken)
        self._turn += 1
        reason, failure = None, None
        try:
            reason = why_skipped()
        except Exception as error:
            failure = error
        said = self.gather("gate", [test, reason, failure and repr(failure)])
        for rank, (other, _, other_failure) in enumerate(said):
            if other != test:
                raise self._break(
                    f"torchrun's worker {rank} is at {other}, and worker {self.rank} at "
                    f"{test}. Every worker must run the same tests in the same order."
                )
            if other_failure is not None:
                raise failure or RuntimeError(f"On torchrun's worker {rank}: {other_failure}")
        return next((reason for _, reason, _ in said if reason is not None), None)

    def _break(self, why: str) -> OutOfStep:
        self._broken = why
        return OutOfStep(why)

    def _leave(self, pid: int) -> None:
        """Waits at exit for the other workers, so that worker 0 can print the results.

        torchrun kills all the workers as soon as one has exited with a failure.
        """
        if pid != os.getpid():
            return
        sys.stderr.flush()
        deadline = time.monotonic() + _FAREWELL
        with contextlib.suppress(RuntimeError):  # The store goes with the first node.
            self._store.set(f"gone/{self.rank}", "")
            everyone = [f"gone/{rank}" for rank in range(self.size)]
            while not self._store.check(everyone) and time.monotonic() < deadline:
                time.sleep(_POLL)


def _rendezvous(host: str, port: int) -> tuple[Any, int, int]:
    """Returns the job's store, this worker's rank and the job's size, or raises in good time.

    torch would wait half an hour in silence, and cannot be interrupted, so it gets a thread.
    """
    # The agent's store is up before any worker starts. Otherwise worker 0 hosts it, once it can.
    is_up = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    seconds = 15.0 if is_up else max(10.0, _settings.current().timeout or 60.0)
    joined: Future[tuple[Any, int, int]] = Future()

    def join() -> None:
        try:
            rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
            is_host = rank == 0 and not is_up
            store = stores.over_tcp(
                host, port, world_size=size, is_master=is_host, multi_tenant=is_host
            )
            joined.set_result((store, rank, size))
        except Exception as error:
            joined.set_exception(error)

    threading.Thread(target=join, daemon=True).start()
    if not wait([joined], _QUIET_SECONDS).done:
        print(f"torchtestkit: waiting for torchrun's store at {host}:{port}.", file=sys.stderr)
    if not wait([joined], seconds - _QUIET_SECONDS).done:
        raise TimeoutError(f"the job's store at {host}:{port} was not ready after {seconds:g} s")
    return joined.result()


@dataclass(frozen=True)
class UnderTorchrun:
    """Wraps another executor on a worker of torchrun, and keeps it in step with the team."""

    team: Team
    local: Executor

    def why_skipped(self, test: Test) -> str | None:
        return self.team.gate(test.id, lambda: self.local.why_skipped(test))

    def execute(self, test: Test, recorder: Recorder) -> None:
        """Executes a test, then takes on whatever happened on other workers and not here."""
        try:
            self.local.execute(test, recorder)
        except Exception as error:
            recorder.raised(error)
        own = [wire.encode(event) for event in recorder.events]
        known, seconds = set(map(_identity, own)), seconds_in_a_child(test.case) + START_SECONDS
        for rank, events in enumerate(self.team.gather("events", own, seconds)):
            for event in events:
                if _identity(event) not in known:
                    known.add(_identity(event))
                    prefix = f"torchrun's worker {rank}: "
                    recorder.add(wire.decode(event, test.failure_type, prefix))


def _identity(event: dict[str, Any]) -> str:
    error = event["error"] if Kind(event["kind"]) is not Kind.SKIP else None
    said = error and [error["type"], error["text"]]
    return json.dumps([event["kind"], event["reason"], event["subtest"], said])
