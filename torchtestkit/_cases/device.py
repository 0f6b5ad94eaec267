"""Defines `DeviceTestCase`, whose tests are written once and run on every device."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, cast

import torch

from .. import _devices
from .._base.errors import UsageError
from .._variants.expansion import Scope
from .._variants.rules import Rule
from .._variants.variant import Variant
from .common import TestCase


class _DefaultDtype:
    """Gives torch's default dtype. Unlike a property, it lets an instance set its own value."""

    def __get__(self, instance: object, owner: type) -> torch.dtype:
        return torch.get_default_dtype()


class _DeviceClass:
    """Hides a device class from a user's `__init_subclass__`, which has run for the template."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        if "_ttk_template" not in vars(cls):
            super().__init_subclass__(**kwargs)


class DeviceTestCase(TestCase):
    """Serves as a template, from which the kit makes one device class for each device type.

    Runners see `TestNorm` as `TestNormCPU`, `TestNormCUDA` and so on. A test reads `self.device`
    and `self.dtype`, or takes arguments named `device` and `dtype`.

    Example:
        class TestNorm(DeviceTestCase):
            @dtypes(torch.float32, torch.float64)
            def test_of_zeros(self, device, dtype):
                zeros = torch.zeros(4, device=device, dtype=dtype)
                self.assertEqual(zeros.norm().item(), 0.0)
    """

    __test__ = False

    device: ClassVar[str]
    """This names the device that the test runs on, such as `"cpu"` or `"cuda:0"`."""
    device_type: ClassVar[str]
    """This names the device without its index, such as `"cpu"` or `"cuda"`."""
    dtype: torch.dtype = _DefaultDtype()  # type: ignore[assignment]
    """This is the variant's dtype from `@dtypes`, or else torch's default dtype."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name in ("device", "device_type"):
            if name in vars(cls):
                raise UsageError(
                    f"{cls.__qualname__} sets {name}, which the kit sets for each device class. "
                    'To choose devices, put @devices("cuda") on the class.'
                )

    def make_tensor(
        self,
        *shape: int | Sequence[int],
        dtype: torch.dtype | None = None,
        device: str | torch.device | None = None,
        low: float | None = None,
        high: float | None = None,
        requires_grad: bool = False,
        noncontiguous: bool = False,
        exclude_zero: bool = False,
    ) -> torch.Tensor:
        """Returns a random tensor on this variant's device and with its dtype.

        `torch.testing.make_tensor` draws the values on the CPU, so every device gets the same
        values.

        Args:
            shape: The sizes, one by one or as a sequence. With no sizes the tensor is a scalar.
            dtype: Replaces `self.dtype`.
            device: Replaces `self.device`.
            low: The least value that may be drawn. The default depends on the dtype.
            high: The bound that the values stay below. The default depends on the dtype.
            requires_grad: Whether autograd tracks the tensor.
            noncontiguous: Whether to leave gaps in memory between the elements.
            exclude_zero: Whether to replace each zero with a small positive value.

        Example:
            x = self.make_tensor(2, 3, low=0, high=1)
        """
        if shape and isinstance(last := cast(object, shape[-1]), torch.dtype):
            raise UsageError(f"make_tensor() takes only sizes by position. Write dtype={last}.")
        drawn = torch.testing.make_tensor(
            *(shape or [()]),
            dtype=dtype or self.dtype,
            device="cpu",
            low=low,
            high=high,
            noncontiguous=noncontiguous,
            exclude_zero=exclude_zero,
        )
        if (target := torch.device(device or self.device)).type != "cpu":
            # `to` would close the gaps of a non-contiguous tensor.
            placed = drawn.new_empty_strided(drawn.shape, drawn.stride(), device=target)
            drawn = placed.copy_(drawn)
        return drawn.requires_grad_(requires_grad)

    @classmethod
    def _ttk_scope(cls) -> Scope:
        own = vars(cls).get("device_type")
        kinds = [own] if own else _devices.selected()
        template = cls.__name__.removesuffix(own.upper()) if own else cls.__name__

        def device_rules(test: str) -> list[Rule]:
            devices = (_devices.KNOWN[kind] for kind in kinds)
            return [rule for device in devices for rule in device.rules_for(f"{template}.{test}")]

        return dataclasses.replace(super()._ttk_scope(), devices=kinds, device_rules=device_rules)

    @classmethod
    def _ttk_make_device_classes(cls) -> Mapping[str, type]:
        return {
            kind: cls._ttk_make_device_class(_devices.KNOWN[kind]) for kind in _devices.selected()
        }

    @classmethod
    def _ttk_make_device_class(cls, device: _devices.Device) -> Any:
        suffix = device.type.upper()
        namespace: dict[str, object] = {
            "__module__": cls.__module__,
            "__qualname__": cls.__qualname__ + suffix,
            "__doc__": cls.__doc__,
            "_class_cleanups": [],  # What `unittest`'s own `__init_subclass__` would have set.
            "_classSetupFailed": False,
            "_ttk_template": cls,
            "device": device.name(),
            "device_type": device.type,
        }
        return type(cls)(cls.__name__ + suffix, (_DeviceClass, cls), namespace)  # type: ignore[misc]

    def _ttk_take(self, variant: Variant) -> None:
        super()._ttk_take(variant)
        if variant.device is not None and (own := _devices.KNOWN[variant.device].tolerances):
            self._ttk_defaults = own
        if variant.dtype is not None:
            self.dtype = variant.dtype
