"""Every use of the compiler's private API."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .._errors import UsageError, suggest

# One frame calls every module of a test (see `reach`), so torch's limit of 8 is too low.
_RECOMPILE_LIMIT = 128


def backend_named(name: str) -> Callable[..., Any]:
    from torch._dynamo import lookup_backend

    known = torch.compiler.list_backends(exclude_tags=())
    if name not in known:
        raise UsageError(
            f"TORCHTESTKIT_COMPILE_BACKEND={name} names no backend. {suggest(name, known)}"
        )
    return lookup_backend(name)


@contextmanager
def strict_settings() -> Iterator[None]:
    """No silent way back to eager, and eager's random numbers."""
    from torch._dynamo import config
    from torch._inductor import config as inductor_config

    with (
        config.patch(
            suppress_errors=False,
            recompile_limit=max(config.recompile_limit, _RECOMPILE_LIMIT),
            fail_on_recompile_limit_hit=True,
        ),
        inductor_config.patch(fallback_random=True),
    ):
        yield


def never_trace(function: Callable[..., Any]) -> None:
    """Unlike `torch.compiler.disable`, adds no wrapper, and leaves the frame hook as it is."""
    from torch._dynamo.decorators import skip

    skip(function)


def graphs_so_far() -> int:
    """How many this process has captured, with any backend."""
    from torch._dynamo.utils import counters

    return counters["stats"]["unique_graphs"]


def frame_hook_setter() -> Callable[[Any], Any]:
    """The function that swaps this thread's frame hook. `None` turns compiling off."""
    return torch._C._dynamo.eval_frame.set_eval_frame
