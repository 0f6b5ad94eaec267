"""Offers the base class, `parametrize`, flags about this machine, and small tools."""

from __future__ import annotations

import importlib.util
import os
import platform
import sys
import unittest
from collections.abc import Sequence
from typing import Any

import torch
from torch.testing import make_tensor as make_tensor

from .. import _devices, _settings
from .._base.errors import UsageError
from .._base.garbage_collector import collector_paused
from .._variants.wrapping import Decorator
from . import _builds, _helpers, _rules
from ._axes import decorateIf as decorateIf
from ._axes import parametrize as parametrize
from ._axes import subtest as subtest
from ._axes import swap as swap
from ._case import TestCase as TestCase
from ._helpers import DeterministicGuard as DeterministicGuard
from ._helpers import TemporaryFileName as TemporaryFileName
from ._helpers import find_free_port as find_free_port
from ._helpers import freeze_rng_state as freeze_rng_state
from ._helpers import gradcheck as gradcheck
from ._helpers import gradgradcheck as gradgradcheck
from ._helpers import set_default_dtype as set_default_dtype
from ._helpers import set_rng_seed as set_rng_seed
from ._helpers import suppress_warnings as suppress_warnings
from ._instantiate import instantiate_parametrized_tests as instantiate_parametrized_tests
from ._missing import explain_missing


def _is_on(variable: str) -> bool:
    return os.environ.get(variable) == "1"


SEED = _settings.current().seed
FILE_SCHEMA = "file:///" if sys.platform == "win32" else "file://"

IS_LINUX = sys.platform == "linux"
IS_MACOS = sys.platform == "darwin"
IS_WINDOWS = sys.platform == "win32"
IS_X86 = platform.machine() in ("x86_64", "i386")
IS_ARM64 = platform.machine() in ("arm64", "aarch64")
IS_JETSON = any(board in platform.release() for board in ("tegra", "jetson"))
IS_CI = bool(os.environ.get("CI"))
IS_FBCODE = _is_on("PYTORCH_TEST_FBCODE")
IS_SANDCASTLE = _is_on("SANDCASTLE")

TEST_CUDA = _builds.HAS_CUDA
TEST_XPU = _devices.KNOWN["xpu"].count() > 0
TEST_HPU = hasattr(torch, "hpu") and torch.hpu.is_available()
TEST_MKL = torch.backends.mkl.is_available()
TEST_ACL = torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_acl_supported()
TEST_NUMPY = importlib.util.find_spec("numpy") is not None
TEST_SCIPY = importlib.util.find_spec("scipy") is not None

TEST_WITH_ASAN = _is_on("PYTORCH_TEST_WITH_ASAN")
TEST_WITH_DEV_DBG_ASAN = _is_on("PYTORCH_TEST_WITH_DEV_DBG_ASAN")
TEST_WITH_TSAN = _is_on("PYTORCH_TEST_WITH_TSAN")
TEST_WITH_UBSAN = _is_on("PYTORCH_TEST_WITH_UBSAN")
TEST_WITH_ROCM = _builds.IS_ROCM
TEST_WITH_SLOW = _settings.current().slow
TEST_WITH_TORCHDYNAMO = _settings.current().compile == "only"
"""This is false under `both`, where a process has both kinds of variant: ask `self.compiled`."""

numpy_to_torch_dtype_dict: dict[Any, torch.dtype]
torch_to_numpy_dtype_dict: dict[torch.dtype, Any]

disable_gc = collector_paused
slowTest = _rules.SLOW
xfailIfTorchDynamo = _rules.XFAIL_COMPILED


class NoTest:
    """Takes the place of `TestCase` where a file cannot run, so that no runner sees its tests."""

    __test__ = False


def skipIfTorchDynamo(msg: str = "does not work with torch.compile") -> Decorator:
    """Skips the compiled variant."""
    if not isinstance(msg, str):
        # Left alone, the decorator would take the test's place, and pass.
        raise UsageError("@skipIfTorchDynamo needs parentheses. Write @skipIfTorchDynamo().")
    return _rules.skip_compiled(msg)


def skipIfRocm(func: Any = None, *, msg: str = "does not work on ROCm") -> Any:
    skip = unittest.skipIf(TEST_WITH_ROCM, msg)
    return skip if func is None else skip(func)


def run_tests(argv: Sequence[str] | None = None) -> None:
    """Runs the tests of the script. It takes the arguments of `unittest.main`."""
    set_rng_seed()  # No guard seeds a plain `unittest` class.
    # The helpers of a rebased `JitTestCase` need this setting, which torch's `run_tests` made.
    old: Any = sys.modules.get("torch.testing._internal.common_utils")
    if getattr(old, "GRAPH_EXECUTOR", "absent") is None:
        old.GRAPH_EXECUTOR = old.cppProfilingFlagsToProfilingMode()
    unittest.main(argv=None if argv is None else list(argv))


def load_tests(loader: object, tests: unittest.TestSuite, pattern: object) -> unittest.TestSuite:
    return tests


__getattr__ = explain_missing(
    __name__,
    numpy_to_torch_dtype_dict=_helpers.numpy_to_torch,
    torch_to_numpy_dtype_dict=_helpers.torch_to_numpy,
)
