"""Tests that run on several ranks."""

from __future__ import annotations

import dataclasses
import unittest
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch

from .. import _devices
from .._lifecycle import guards
from .._lifecycle.recorder import Recorder
from .._lifecycle.run import expectations
from .._ranks import job, worker
from .._ranks.execute import execute_in_ranks
from .._variants.expansion import Scope
from .._variants.variant import Variant
from .device import DeviceTestCase


class MultiProcessTestCase(DeviceTestCase):
    """Runs each test, with its fixtures, in new processes whose default group is ready."""

    __test__ = False

    world_size: int = 2
    """The number of ranks, unless `@world_sizes` gives it."""
    backend: ClassVar[str | None] = None
    """The collective backend. By default the device's: gloo on CPU, nccl on CUDA."""
    auto_init: ClassVar[bool] = True
    """If false, the test calls `init_process_group` itself; `env://` is ready for it."""

    rank: ClassVar[int]
    shared_dir: ClassVar[Path]
    """An empty folder that all the ranks of this test see, removed after it."""

    def run(self, result: unittest.TestResult | None = None) -> unittest.TestResult | None:
        if job.importing:
            raise SystemExit  # A child that started children of its own would never stop.
        if worker.recorder is None:
            return super().run(result)
        # The parent has gated this test, and will judge it.
        worker.recorder.expectations = expectations(self, self._ttk_bound_case())
        super()._ttk_execute(worker.recorder, guards.IN_RANK)
        return result

    def make_tensor(
        self, *shape: int | Sequence[int], per_rank: bool = False, **options: Any
    ) -> torch.Tensor:
        """The same values on every rank or, with `per_rank=True`, different ones on each.

        Use that for a model's inputs: with equal data, DDP would pass with no all-reduce at all.
        """
        if not per_rank:
            return super().make_tensor(*shape, **options)
        seed = int(torch.randint(2**31, (), device="cpu")) + self.rank
        shared = torch.get_rng_state()  # Stays in step, whatever shapes the ranks ask for.
        torch.default_generator.manual_seed(seed)
        try:
            return super().make_tensor(*shape, **options)
        finally:
            torch.set_rng_state(shared)

    @classmethod
    def _ttk_scope(cls) -> Scope:
        return dataclasses.replace(super()._ttk_scope(), has_ranks=True)

    @classmethod
    def _ttk_make_home(cls, device: _devices.Device) -> Any:
        home = super()._ttk_make_home(device)
        home.backend = cls.backend or device.backend
        return home

    @classmethod
    def _ttk_runs_here(cls) -> bool:
        return worker.recorder is not None

    def _ttk_take(self, variant: Variant) -> None:
        super()._ttk_take(variant)
        if variant.world_size is not None:
            self.world_size = variant.world_size

    def _ttk_execute(self, recorder: Recorder, around: tuple[guards.Guard, ...] = ()) -> None:
        execute_in_ranks(self, self._ttk_bound_case(), recorder)
