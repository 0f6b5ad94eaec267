"""Defines `MultiProcessTestCase`, whose tests run on several ranks."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
import torch.distributed as dist

from .. import _devices
from .._base.errors import UsageError
from .._numerics.derivatives import outside_inference_mode
from .._numerics.precision import full_precision
from .._ranks.child.assignment import Assignment
from .._ranks.child.gather import from_every_rank, own_and_first
from .._suites.sample import Sample
from .._values.compare import render
from .._values.walk import tensors_in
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

    def assertMatchesOneProcess(
        self,
        module: torch.nn.Module,
        wrap: Callable[[Any], Any],
        /,
        *inputs: Any,
        batch_dim: int = 0,
        split_batch: bool | None = None,
        after_backward: Callable[[Any], object] | None = None,
        atol: float | None = None,
        rtol: float | None = None,
        msg: Any = None,
    ) -> None:
        """Fails on every rank unless the wrapped module gives one process's outputs and gradients.

        It is a collective, so every rank must call it, with the same module and inputs.

        Args:
            module: The plain module. It is left as it is.
            wrap: Takes a copy of the module, and returns it spread over the ranks.
            inputs: The arguments for the whole batch, or one `Sample`, which can hold keywords.
            batch_dim: The dimension along which the inputs are cut into slices.
            split_batch: Whether each rank gets a slice of its own, or all get the whole batch. By
                default the ranks that share a layer by tensor parallelism get the same slice.
            after_backward: Is called with the wrapped module before its gradients are read.
            atol, rtol: An error that is allowed even where rounding does not explain it.
            msg: A text to add to the failure.

        Example:
            self.assertMatchesOneProcess(model, DistributedDataParallel, self.make_tensor(8, 4))
        """
        from .._suites.modules.one_process import OneProcess  # Few tests need so much code.

        if not dist.is_initialized():
            raise UsageError(
                "assertMatchesOneProcess needs init_process_group() to be called first."
            )
        if (
            not isinstance(module, torch.nn.Module)
            or isinstance(wrap, torch.nn.Module)
            or not callable(wrap)
        ):
            raise UsageError(
                "assertMatchesOneProcess takes the plain module, then a function that wraps it. "
                "Write assertMatchesOneProcess(model, DistributedDataParallel, x)."
            )
        is_a_sample = len(inputs) == 1 and isinstance(inputs[0], Sample)
        sample = inputs[0] if is_a_sample else Sample(*inputs)
        given = {"inputs": tensors_in(sample), "module": tensors_in(module.state_dict())}
        try:
            self.assertEqualAcrossRanks(given, equal_nan=True)
        except self.failureException as error:
            raise UsageError(
                "assertMatchesOneProcess needs the same module and the same whole batch on every "
                f"rank, and cuts the batch itself. But {error}"
            ) from None
        with full_precision(), outside_inference_mode(), torch.enable_grad():
            found = OneProcess(module, sample, batch_dim).differences(
                wrap, split_batch, after_backward, self._ttk_options(atol, rtol, equal_nan=True)
            )
        for rank, text in from_every_rank(render(found).encode(), None, self.device).items():
            if text:
                sides = "the wrapped module (actual) differs from one process (expected)"
                self.fail(self._formatMessage(msg, f"On rank {rank}, {sides}\n{text.decode()}"))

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
