"""Hides the kit's own Python from dynamo, where torch calls it in the middle of a user's code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import torch

F = TypeVar("F", bound=Callable[..., Any])

_C: Any = torch._C


def untraced(function: F) -> F:
    """Acts like `torch.compiler.disable`, but with no wrapper and no import of dynamo."""
    vars(function)["_torchdynamo_disable"] = True
    return _skip_frames(function, callees="SKIP")


def untraced_itself(function: F) -> F:
    """Hides `function` from dynamo but not its callees, for a wrapper around torch's code."""
    return _skip_frames(function, callees="DEFAULT")


def _skip_frames(function: F, callees: str) -> F:
    frames = _C._dynamo.eval_frame
    actions = frames._FrameAction.SKIP, getattr(frames._FrameAction, callees)
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(*actions))
    return function
