"""Tracks the compiler's settings that are in no config module, and a setting that it spoils."""

from __future__ import annotations

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import torch
from torch.distributions import Distribution
from torch.fx import Tracer

from .tracking import Policy, track, track_variable


def register() -> None:
    track_variable("torch.compiler.set_stance", "torch._dynamo.eval_frame", "_stance")
    track_variable(
        "torch.compiler.get_default_backend()",
        "torch._dynamo.backends.registry",
        "_default_backend",
    )
    track(
        "Distribution.set_default_validate_args",
        _validation,
        lambda wanted: Distribution.set_default_validate_args(wanted[0]),
        Policy(excuse=_turned_off_by_dynamo, shown=itemgetter(0)),
    )


def _validation() -> tuple[bool, bool]:
    """Returns whether distributions check their arguments, and whether dynamo has been used.

    On its first use dynamo changes torch for good. It turns those checks off, even for eager code,
    and it wraps fx's `Tracer.trace`, which is the cheapest sign that this has happened.
    """
    return Distribution._validate_args, hasattr(Tracer.trace, "_torchdynamo_disable")


def _turned_off_by_dynamo(before: tuple[bool, bool], after: tuple[bool, bool]) -> tuple[bool, bool]:
    return after if not before[1] and after == (False, True) else before


def hide_from_dynamo(*functions: Callable[..., object]) -> None:
    """Stops dynamo from compiling these functions or what they call, and does not import it.

    The guard's code runs at each import, and so it may be called from inside a compiled function.
    """
    native: Any = torch._C._dynamo.eval_frame
    if hasattr(native, "set_code_exec_strategy"):
        skip = native._FrameAction.SKIP
        for function in functions:
            native.set_code_exec_strategy(function.__code__, native._FrameExecStrategy(skip, skip))
