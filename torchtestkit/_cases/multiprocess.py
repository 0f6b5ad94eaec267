"""Defines `MultiProcessTestCase`, whose tests run on several ranks."""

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
from .._ranks.child.gather import from_every_rank, own_and_first
from .._variants.expansion import Scope
from .._variants.variant import Variant
from .device import DeviceTestCase


class MultiProcessTestCase(DeviceTestCase):
    """Runs each test, with its fixtures, on new ranks whose default process group is ready.

    A class chooses its ranks with the attributes `world_size`, `backend` and `auto_init`. A test
    reads `self.rank`, `self.world_size`, `self.device` and `self.shared_dir`.

    Example:
        class TestSum(MultiProcessTestCase):
            def test_all_reduce(self):
                total = torch.ones(1, device=self.device)
                dist.all_reduce(total)
                self.assertEqual(total.item(), self.world_size)
    """

    __test__ = False

    world_size: int = 2
    """Each test gets this many ranks, unless `@world_sizes` gives other numbers."""
    backend: ClassVar[str | None] = None
    """This names the collective backend. The default is the device's: gloo on CPU, nccl on CUDA."""
    auto_init: ClassVar[bool] = True
    """If false, the test calls `init_process_group` itself."""
    init_method: ClassVar[str] = "env://"
    """A test passes this to `init_process_group`. Each rank has the variables that it reads."""

    rank: ClassVar[int]
    shared_dir: ClassVar[Path]
    """All the ranks of a test see this folder, which starts empty and is removed after the test."""

    def assertEqualAcrossRanks(
        self, /, value: Any, msg: Any = None, *, group: Any = None, **options: Any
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
        self, /, *shape: int | Sequence[int], per_rank: bool = False, **options: Any
    ) -> torch.Tensor:
        """Returns a random tensor, which is the same on every rank unless `per_rank` is true.

        Args:
            shape: The sizes, one by one or as a sequence.
            per_rank: Whether each rank gets different values. Use this for a model's inputs: with
                equal data, a test of DDP would pass with no all-reduce at all.
            options: The keywords of `DeviceTestCase.make_tensor`.

        Example:
            batch = self.make_tensor(8, 4, per_rank=True)
        """
        if not per_rank:
            return super().make_tensor(*shape, **options)
        seed = int(torch.randint(2**31, (), device="cpu")) + self.rank
        # The ranks' generators must stay in step, whatever shapes the ranks ask for.
        shared = torch.get_rng_state()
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
