"""Keeps children that were forked ahead of their order, so that an order need not wait for a fork.

A spare has run nothing. It waits for its arguments, and exits if its pipe closes first.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable
from typing import Any

from . import control

Fork = Callable[[Callable[[], list[Any]]], int]
"""Forks a child that gets its arguments from the given function, and returns the child's pid."""


class Spares:
    def __init__(self) -> None:
        self._pipes: dict[int, int] = {}

    @property
    def pids(self) -> set[int]:
        return set(self._pipes)

    def fill(self, count: int, fork: Fork) -> None:
        with contextlib.suppress(OSError):  # The order itself will report a shortage.
            while len(self._pipes) < count:
                self._add(fork)

    def _add(self, fork: Fork) -> None:
        reader, writer = os.pipe()

        def wait_for_arguments() -> list[Any]:
            os.close(writer)
            with open(reader, "rb") as pipe:
                line = pipe.readline()
            if not line:
                os._exit(0)
            return list(json.loads(line))

        try:
            self._pipes[fork(wait_for_arguments)] = writer
        except OSError:
            os.close(writer)
            raise
        finally:
            os.close(reader)

    def use(self, arguments: list[Any]) -> int | None:
        """Sets a spare going, and returns its pid. Returns `None` if there is no spare."""
        while self._pipes:
            pid, writer = self._pipes.popitem()
            with contextlib.suppress(BrokenPipeError), open(writer, "wb", buffering=0) as pipe:
                pipe.write(json.dumps(arguments).encode() + b"\n")
                return pid
            control.reap([pid])  # Somebody has killed it.
        return None

    def discard(self) -> None:
        for pid in self._pipes:
            control.kill_alone(pid)
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)
        self.forget()

    def forget(self) -> None:
        """Is called in each new child too, which must not hold its siblings' pipes open."""
        while self._pipes:
            os.close(self._pipes.popitem()[1])
