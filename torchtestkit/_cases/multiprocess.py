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
from .._ranks.child.gather import from_every_rank, own_and_first
from .._ranks.parent.executor import why_no_ranks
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

        It is a collective, so every rank of the group must call it.

        Args:
            value: This rank's value, of any kind that `assertEqual` takes and pickle can save.
            msg: A text to add to the failure.
            group: The process group. The default is the whole world.
            options: Keywords for `assertEqual`, such as `atol`.

        Example:
            self.assertEqualAcrossRanks(model.state_dict())
        """
        if not dist.is_initialized():
            raise UsageError(
                "assertEqualAcrossRanks needs init_process_group() to be called first."
            )
        options.pop("exact_device", None)  # Each rank has a device of its own.
        pairs, problem = own_and_first(value, group, self.device), ""
        try:
            for actual, expected in pairs:
                self.assertEqual(actual, expected, msg, **options)
        except self.failureException as error:
            problem = str(error) or "the values differ"
        problems = from_every_rank(problem.encode(errors="backslashreplace"), group, self.device)
        for rank, text in problems.items():
            if text:
                sides = f"rank {rank} (actual) differs from rank {next(iter(problems))} (expected)"
                raise self.failureException(f"{sides}: {text.decode()}")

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
    def _ttk_become_rank(cls, rank: int, world_size: int, device: str, shared_dir: Path) -> None:
        cls.rank, cls.world_size, cls.device, cls.shared_dir = rank, world_size, device, shared_dir

    def _ttk_take(self, variant: Variant) -> None:
        super()._ttk_take(variant)
        if variant.world_size is not None:
            self.world_size = variant.world_size

    def _ttk_why_skipped(self) -> str | None:
        reason = super()._ttk_why_skipped()
        return reason if reason is not None else why_no_ranks(self, self.world_size)
