"""Runs the ranks of a test as threads, each with a default process group of its own."""

from __future__ import annotations

import functools
import threading
import unittest
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist

from .._base.errors import UsageError
from .._variants import arguments
from .._variants.case import Case
from .._variants.wrapping import Test
from ._case import TestCase
from ._exit_codes import exits_as_skips
from ._rules import skip_compiled
from ._thread_group import Abandoned, Meetings, ThreadGroup
from ._translation import decorated

_NOT_COMPILED = skip_compiled("its ranks are threads, and dynamo compiles in one thread at a time")


class MultiThreadedTestCase(TestCase):
    """Runs the fixtures once, and the body in a thread for each rank, on a new instance."""

    __test__ = False

    MAIN_THREAD_RANK = -1
    rank: int = MAIN_THREAD_RANK
    _ttk_wants_threads = False

    @property
    def world_size(self) -> int:
        return 4

    @property
    def _current_test_name(self) -> str:
        return self._testMethodName

    def perThreadSetUp(self) -> None:
        """Runs in each rank before the body, once the group is ready."""

    def perThreadTearDown(self) -> None:
        """Runs in each rank after the body."""

    def _spawn_threads(self) -> None:
        self._ttk_wants_threads = True

    def assertEqualOnRank(self, x: Any, y: Any, msg: Any = None, *, rank: int = 0) -> None:
        if rank == self.rank:
            self.assertEqual(x, y, msg)

    def assertNotEqualOnRank(self, x: Any, y: Any, msg: Any = None, *, rank: int = 0) -> None:
        if rank == self.rank:
            self.assertNotEqual(x, y, msg)

    @classmethod
    def _ttk_translate(cls, case: Case) -> Case:
        return decorated(super()._ttk_translate(case), [_in_each_thread, _NOT_COMPILED])


def _in_each_thread(test: Test) -> Test:
    @functools.wraps(test)
    def wrapper(self: MultiThreadedTestCase, *args: Any, **kwargs: Any) -> Any:
        if self.rank != self.MAIN_THREAD_RANK:  # One test has called another.
            return test(self, *args, **kwargs)
        if not self._ttk_wants_threads:
            raise UsageError(
                f"{self.id()}: no ranks were started, so the test did not run. Call "
                "super().setUp() and then self._spawn_threads() in setUp."
            )

        def body(rank: int) -> None:
            own: Any = object.__new__(type(self))
            own.__init__(self._testMethodName)
            own.rank = rank
            own.perThreadSetUp()
            try:
                test(own, *args, **kwargs)
            finally:
                own.perThreadTearDown()

        return run_ranks(self.world_size, body)

    return wrapper


def spawn_threads_and_init_comms(
    func: Test | None = None, timeout: float | None = None, world_size: int = 4
) -> Any:
    """Runs a function in a thread for each rank. The kit's own limit replaces `timeout`."""
    if func is None:
        return functools.partial(spawn_threads_and_init_comms, world_size=world_size)

    @functools.wraps(func)
    def wrapper(*args: Any, **kwargs: Any) -> None:
        run_ranks(world_size, lambda rank: func(*args, **kwargs))

    return _NOT_COMPILED(wrapper)


def run_ranks(size: int, body: Callable[[int], object]) -> None:
    """Calls `body(rank)` in `size` threads. Raises the first failure, or else the first skip."""
    arguments.world_size(size)
    meetings, store = Meetings(size), dist.HashStore()  # type: ignore[attr-defined]
    raised: dict[int, BaseException] = {}
    cut_short: list[int] = []

    def run(rank: int) -> None:
        try:
            # Autograd's own threads would not know which rank they work for.
            with exits_as_skips(), torch.autograd.set_multithreading_enabled(False):
                dist.init_process_group("threaded", store=store, rank=rank, world_size=size)
                body(rank)
        except Abandoned:
            cut_short.append(rank)
        except BaseException as error:
            raised[rank] = error
        finally:
            meetings.leave(has_failed=rank in raised)

    threads = [threading.Thread(target=run, args=[r], name=f"rank {r}") for r in range(size)]
    with _a_world_for_each_thread(meetings):
        try:
            for thread in threads:
                thread.daemon = True
                thread.start()
            for thread in threads:
                while thread.is_alive():
                    thread.join(0.1)  # The test's timeout can only be raised between two waits.
        finally:
            meetings.leave(has_failed=True)
    for rank, error in raised.items():
        if not isinstance(error, unittest.SkipTest):
            # As in PyTorch, any failure arrives as a RuntimeError, which some tests expect.
            raise RuntimeError(f"Rank {rank} raised {type(error).__name__}: {error}") from error
    for skip in raised.values():
        raise skip
    if cut_short:
        raise RuntimeError(
            f"Ranks {sorted(cut_short)} never finished, because another rank caught the error of "
            "a deadlock that they were in."
        )


class _World(threading.local):
    """Stands for c10d's table of groups. Each thread that touches it gets an empty table."""

    def __init__(self, model: object) -> None:
        for name, member in vars(type(model)).items():
            if isinstance(member, property) and name not in ("default_pg", "pg_config_info"):
                setattr(self, name, type(getattr(model, name))())
        self.default_pg, self._model = None, model

    @property
    def pg_config_info(self) -> Any:
        """Is no table, but a summary that c10d works out from the tables."""
        return vars(type(self._model))["pg_config_info"].fget(self)


@contextmanager
def _a_world_for_each_thread(meetings: Meetings) -> Iterator[None]:
    c10d: Any = dist.distributed_c10d
    isolate = torch._C._distributed_c10d._set_thread_isolation_mode  # type: ignore[attr-defined]
    # The old helpers may be imported too, and they register a backend under the same name.
    with (
        mock.patch.dict(c10d.Backend._plugins),
        mock.patch.object(c10d, "_world", _World(c10d._world)),
    ):
        make = functools.partial(ThreadGroup, meetings)
        c10d.Backend.register_backend("threaded", make, devices=["cpu", "cuda"])
        isolate(True)
        try:
            yield
        finally:
            isolate(False)
