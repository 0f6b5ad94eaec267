"""Defines `register_device`, which gives variants to a device type that torch does not ship."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import torch

from .._base.errors import UsageError
from .._base.module_files import being_imported
from .._variants.rules import Rule
from .._variants.wrapping import Decorator
from . import registry
from . import vendor_arguments as checked
from .accelerators import Gpu


def register_device(
    type: str,
    *,
    dtypes: Iterable[torch.dtype | Iterable[torch.dtype]] | None = None,
    tolerances: Mapping[torch.dtype, Mapping[str, float]] | None = None,
    backend: str | None = None,
    one_per_rank: bool = True,
    compile_backend: str | None = None,
    rules: Mapping[str, Decorator | Iterable[Decorator]] | None = None,
) -> None:
    """Gives every `DeviceTestCase` a device class for the device type behind `torch.<type>`.

    Call this function before the first test class is defined: from an entry point in the group
    `torchtestkit.devices`, or as a module is imported.

    Args:
        type: The device type, such as `"npu"`. Its backend must have been imported, and
            `torch.<type>` must be a module that is modelled on `torch.cuda`.
        dtypes: The dtypes that the device supports; by default all. Other variants are skipped.
        tolerances: Replace `assertEqual`'s defaults in the device's variants.
        backend: The collective backend of its ranks. With none, multi-process tests are skipped.
        one_per_rank: Whether that backend needs a device for each rank.
        compile_backend: Replaces inductor in the device's compiled variants.
        rules: Marks for the device's variants of the tests whose `Class.test` matches a glob.

    Example:
        register_device(
            "npu",
            dtypes=[torch.float16, torch.float32, INTEGRAL],
            tolerances={torch.float16: {"atol": 1e-3, "rtol": 1e-2}},
            rules={"TestFft.*": skip("has no FFT")},
        )
    """
    try:
        if not registry.registrations.is_open:
            raise UsageError(
                "comes after the first test class, when the run has chosen its devices. Call it "
                "earlier, as from conftest.py or the test package's __init__.py."
            )
        device = Registered(
            type=checked.device_type(type, taken=registry.KNOWN),
            dtypes=checked.dtypes(dtypes),
            tolerances=checked.tolerances(tolerances),
            backend=checked.optional_name(backend, "backend"),
            one_per_rank=checked.boolean(one_per_rank, "one_per_rank"),
            compile_backend=checked.optional_name(compile_backend, "compile_backend"),
            rules=checked.rules(rules, type),
        )
    except UsageError as error:
        raise UsageError(f"register_device({type!r}) {error}") from None
    registry.add(device)
    if (origin := being_imported()) is not None:
        registry.registrations.origins[type] = origin


@dataclass(kw_only=True, eq=False)
class Registered(Gpu):
    """Describes a registered device type, whose module may lack what only some marks need."""

    type: str
    dtypes: Sequence[torch.dtype] | None
    tolerances: Mapping[torch.dtype, tuple[float, float]] = field()
    backend: str | None
    one_per_rank: bool
    compile_backend: str | None
    rules: Sequence[tuple[str, Rule]]

    def rules_for(self, test: str) -> Sequence[Rule]:
        return [rule for pattern, rule in self.rules if fnmatchcase(test, pattern)]

    def supports(self, dtype: torch.dtype) -> bool:
        return self.dtypes is None or dtype in self.dtypes

    def allocated(self) -> int | None:
        return super().allocated() if self._has("memory_allocated") else None

    def free_memory(self) -> int | None:
        can_tell = self._has("mem_get_info", "memory_reserved", "memory_allocated")
        return super().free_memory() if can_tell else None

    def _is_used(self, index: int) -> bool:
        return self._has("memory_reserved") and super()._is_used(index)

    def _has(self, *functions: str) -> bool:
        return all(hasattr(self._module, function) for function in functions)
