"""Tracks the compiler's settings that are in no config module, and a setting that it spoils."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.distributions import Distribution

from .changes import WithDetail
from .tracking import Policy, track, track_variable

_EVAL_FRAME = "torch._dynamo.eval_frame"


def register() -> None:
    track_variable("torch.compiler.set_stance", _EVAL_FRAME, "_stance")
    track_variable(
        "torch.compiler.get_default_backend()",
        "torch._dynamo.backends.registry",
        "_default_backend",
    )
    track(
        "Distribution.set_default_validate_args",
        lambda: WithDetail(Distribution._validate_args, _has_dynamo_started()),
        lambda wanted: Distribution.set_default_validate_args(wanted.value),
        Policy(excuse=_turned_off_by_dynamo),
    )


def _has_dynamo_started() -> bool:
    """Whether dynamo has made the changes to torch that it makes once, on its first use."""
    try:
        return _EVAL_FRAME in sys.modules and bool(
            sys.modules[_EVAL_FRAME].TorchPatcher.patch.cache_info().currsize
        )
    except AttributeError:
        return False


def _turned_off_by_dynamo(before: WithDetail, after: WithDetail) -> WithDetail:
    """One of those changes stops distributions from checking their arguments, even in eager."""
    return after if after.detail and not before.detail and not after.value else before


def hide_from_dynamo(*functions: Callable[..., object]) -> None:
    """Stops dynamo from compiling these functions or what they call, and does not import it.

    The guard's code runs at each import, and so it may be called from inside a compiled function.
    """
    native: Any = torch._C._dynamo.eval_frame
    if hasattr(native, "set_code_exec_strategy"):
        skip = native._FrameAction.SKIP
        for function in functions:
            native.set_code_exec_strategy(function.__code__, native._FrameExecStrategy(skip, skip))
