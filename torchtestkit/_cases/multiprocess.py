"""Tests that run on several ranks."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
import torch.distributed as dist

from .. import _devices
from .._base.errors import UsageError
from .._ranks.child.assignment import Assignment
from .._ranks.child.gather import from_every_rank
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
    """If false, the test calls `init_process_group` itself."""
    init_method: ClassVar[str] = "env://"
    """What that call takes. The variables behind it are set in each rank."""

    rank: ClassVar[int]
    shared_dir: ClassVar[Path]
    """An empty folder that all the ranks of this test see, removed after it."""

    def assertEqualAcrossRanks(
        self, value: Any, msg: Any = None, *, group: Any = None, **options: Any
    ) -> None:
        """Fails on every rank unless each one's `value` equals the first rank's, by `assertEqual`.

        It is a collective, so every rank of `group` must call it. `options` are `assertEqual`'s.
        """
        if not dist.is_initialized():
            raise UsageError(
                "assertEqualAcrossRanks needs init_process_group() to be called first."
            )
        (first, expected), *others = from_every_rank(value, group, self.device).items()
        for rank, actual in others:
            try:
                self.assertEqual(actual, expected, msg, **options)
            except self.failureException as error:
                raise self.failureException(
                    f"rank {rank} (actual) differs from rank {first} (expected): {error}"
                ) from None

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
    def _ttk_make_device_class(cls, device: _devices.Device) -> Any:
        device_class = super()._ttk_make_device_class(device)
        device_class.backend = cls.backend or device.backend
        return device_class

    @classmethod
    def _ttk_enter_child(cls, assignment: Assignment) -> None:
        super()._ttk_enter_child(assignment)
        if (place := assignment.place) is not None:
            cls.rank, cls.world_size = place.rank, place.world_size
            cls.device, cls.shared_dir = place.device, place.shared_dir

    def _ttk_take(self, variant: Variant) -> None:
        super()._ttk_take(variant)
        if variant.world_size is not None:
            self.world_size = variant.world_size
