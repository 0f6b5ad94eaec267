"""Write a PyTorch test once; run it on every device, eager and compiled, on one rank or many.

PYTEST_DONT_REWRITE: the simulator imports this package before pytest starts, and pytest would warn.
"""

from __future__ import annotations

import importlib
import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._base.errors import UsageError
    from ._cases.common import TestCase
    from ._cases.device import DeviceTestCase
    from ._cases.kernel import KernelTestCase
    from ._cases.module import ModuleTestCase
    from ._cases.multiprocess import MultiProcessTestCase
    from ._cases.operator import OperatorTestCase
    from ._cases.optimizer import OptimizerTestCase
    from ._compile.explicit import capture_graph
    from ._devices.vendors import register_device
    from ._execution.plugins import register_guard, register_state
    from ._ranks.child.recording import mismatch_allowed
    from ._ranks.fake_world import fake_world
    from ._suites.sample import Sample
    from ._values.snapshot import snapshot
    from ._variants.dtype_groups import (
        ALL_DTYPES,
        COMPLEX,
        FLOAT8,
        FLOATING,
        INTEGRAL,
        LOW_PRECISION,
    )
    from ._variants.marks import (
        always_compile,
        devices,
        dtypes,
        isolated,
        known_not_to_work_with_torch_compile,
        never_compile,
        parametrize,
        requires,
        sequential,
        skip,
        slow,
        timeout,
        tolerance,
        world_sizes,
        xfail,
    )
    from ._variants.variant import Variant

__all__ = [
    "ALL_DTYPES",
    "COMPLEX",
    "FLOAT8",
    "FLOATING",
    "INTEGRAL",
    "LOW_PRECISION",
    "DeviceTestCase",
    "KernelTestCase",
    "ModuleTestCase",
    "MultiProcessTestCase",
    "OperatorTestCase",
    "OptimizerTestCase",
    "Sample",
    "TestCase",
    "UsageError",
    "Variant",
    "always_compile",
    "capture_graph",
    "devices",
    "dtypes",
    "fake_world",
    "isolated",
    "known_not_to_work_with_torch_compile",
    "mismatch_allowed",
    "never_compile",
    "parametrize",
    "register_device",
    "register_guard",
    "register_state",
    "requires",
    "sequential",
    "skip",
    "slow",
    "snapshot",
    "timeout",
    "tolerance",
    "world_sizes",
    "xfail",
]

_MODULES = {
    "DeviceTestCase": "_cases.device",
    "KernelTestCase": "_cases.kernel",
    "ModuleTestCase": "_cases.module",
    "MultiProcessTestCase": "_cases.multiprocess",
    "OperatorTestCase": "_cases.operator",
    "OptimizerTestCase": "_cases.optimizer",
    "Sample": "_suites.sample",
    "TestCase": "_cases.common",
    "UsageError": "_base.errors",
    "Variant": "_variants.variant",
    "capture_graph": "_compile.explicit",
    "fake_world": "_ranks.fake_world",
    "mismatch_allowed": "_ranks.child.recording",
    "register_device": "_devices.vendors",
    "register_guard": "_execution.plugins",
    "register_state": "_execution.plugins",
    "snapshot": "_values.snapshot",
}

if os.environ.get("TORCHTESTKIT_SIMULATE"):  # For this, torchtestkit.pth imports the package.
    from ._sim import startup

    startup.follow_variable()

if not TYPE_CHECKING:
    # Names load on first use, so that the pytest plugin costs other projects no import of torch.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = _MODULES.get(
            name, "_variants.dtype_groups" if name.isupper() else "_variants.marks"
        )
        from ._ranks.parent import head_start

        head_start.for_the_importer()
        # No name is kept here, so that each test module's import of the kit is heard of.
        if (caller := sys._getframe(1)).f_code.co_name == "<module>":
            from ._ranks.protocol import repeats

            repeats.import_begins(os.path.abspath(caller.f_code.co_filename))
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)

    def __dir__() -> list[str]:
        return list(__all__)

    def load_tests(loader: object, tests: object, pattern: object) -> object:
        """Keeps `unittest`'s discovery out of the package, parts of which need pytest."""
        return tests
