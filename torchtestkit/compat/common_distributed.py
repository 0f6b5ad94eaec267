"""Supports migrated tests that run on several ranks, with the skips that go with them."""

from __future__ import annotations

import itertools
import sys
import unittest
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any, ClassVar

import torch.distributed as dist

from .._outcomes.tracebacks import add_note
from .._variants.wrapping import Decorator
from ._device_types import gpus
from ._exit_codes import TEST_SKIPS as TEST_SKIPS
from ._exit_codes import TestSkip as TestSkip
from ._missing import explain_missing
from ._spawning import Spawning
from ._threads import MultiThreadedTestCase as MultiThreadedTestCase
from ._threads import spawn_threads_and_init_comms as spawn_threads_and_init_comms

DEFAULT_WORLD_SIZE = 4


class MultiProcessTestCase(Spawning):
    """Runs tests on ranks. `setUp` calls `_spawn_processes()`, and each test makes its group."""

    __test__ = False

    processes = ()
    """The kit ends the ranks, so a `tearDown` finds none to end."""

    @property
    def world_size(self) -> int:
        return DEFAULT_WORLD_SIZE

    @property
    def is_master(self) -> bool:
        return self.rank == 0

    @property
    def destroy_pg_upon_exit(self) -> bool:
        """This value has no effect, because a rank and its group end with the test."""
        return True

    def _current_test_name(self) -> str:
        return self._testMethodName

    def _spawn_processes(self) -> None:
        self._ttk_ask_for_ranks(self.world_size)


class MultiProcContinuousTest(Spawning):
    """Gives each test a ready default group, on new ranks, since ranks cost little in the kit."""

    __test__ = False

    world_size: Any = -2
    """The default of -2 means one rank for each GPU."""
    timeout = timedelta(seconds=120)
    rdvz_file: ClassVar[str | None] = None
    pg: ClassVar[Any]

    @classmethod
    def backend_str(cls) -> str | None:
        return None

    @classmethod
    def device_type(cls) -> str:
        return gpus()[0]

    @classmethod
    def opts(cls, high_priority_stream: bool = False) -> Any:
        return None

    def setUp(self) -> None:
        super().setUp()
        backend = self.backend_str() if callable(self.backend_str) else self.backend_str
        if backend in ("gloo", "mpi", "nccl", "xccl") and not _has_backend(backend):
            self.skipTest(f"needs the {backend} backend")
        self._ttk_ask_for_ranks(max(1, gpus()[1]) if self.world_size == -2 else self.world_size)

    @classmethod
    def _init_pg(cls, rank: int, world_size: int, rdvz_file: str) -> None:
        dist.init_process_group(
            cls.backend_str(),
            store=dist.FileStore(rdvz_file, world_size),  # type: ignore[attr-defined]
            rank=rank,
            world_size=world_size,
            pg_options=cls.opts(),
            timeout=cls.timeout,
        )
        cls.pg = dist.group.WORLD

    @classmethod
    def _run(cls, rank: int, test_name: str, file_name: str, parent_pipe: Any, **_: Any) -> None:
        cls.rank, cls.world_size, cls.rdvz_file = cls._ttk_place
        cls._init_pg(*cls._ttk_place)
        super()._run(rank, test_name, file_name, parent_pipe)


def at_least_x_gpu(x: int) -> bool:
    return gpus()[1] >= max(x, 1)


def skip_if_lt_x_gpu(x: int, *, allow_cpu: bool = False) -> Decorator:
    """Skips a test with fewer than `x` GPUs. The parent decides, so a skip starts no rank."""
    found = gpus()[1]
    is_met = at_least_x_gpu(x) or (allow_cpu and not found)
    return unittest.skipUnless(is_met, f"needs {x} or more GPUs; found {found}")


def _has_backend(name: str) -> bool:
    return dist.is_available() and dist.is_backend_available(name)


def requires_gloo() -> Decorator:
    return unittest.skipUnless(_has_backend("gloo"), "needs the gloo backend")


def requires_nccl() -> Decorator:
    return unittest.skipUnless(_has_backend("nccl"), "needs the nccl backend")


def run_subtests(
    cls_inst: unittest.TestCase,
    subtest_config: Mapping[str, Iterable[Any]],
    test_fn: Callable[..., object],
    *test_args: Any,
    **test_kwargs: Any,
) -> None:
    """Calls `test_fn` with each combination of values, and stops at the first that fails.

    After a failure the ranks are out of step, so the remaining combinations would show nothing.
    """
    for values in itertools.product(*subtest_config.values()):
        chosen = dict(zip(subtest_config, values, strict=True))
        if (dynamo := sys.modules.get("torch._dynamo")) and not getattr(
            cls_inst, "_ttk_compiles", 0
        ):
            dynamo.reset()
        try:
            test_fn(*test_args, **test_kwargs, **chosen)
        except Exception as error:
            add_note(error, f"In the subtest with {chosen}.")
            raise
        dist.barrier()


__getattr__ = explain_missing(__name__)
