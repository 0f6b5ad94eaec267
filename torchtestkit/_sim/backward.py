"""Keeps the autograd engine on the calling thread, since it has no queue for a second device."""

from __future__ import annotations

import functools
from typing import Any

import torch

from . import guard
from .dispatcher import untraced_itself
from .ordering import lanes


def install() -> None:
    # The autograd engine starts a thread per device at its first pass, and from then on refuses to
    # run in a forked child. A pass before sim exists leaves the engine as it would be without sim.
    with torch.inference_mode(False), torch.enable_grad():
        torch.zeros((), device="cpu", requires_grad=True).backward()
    run_engine = vars(torch.autograd)["_engine_run_backward"]

    @untraced_itself
    @functools.wraps(run_engine)
    def run_here(*args: Any, **kwargs: Any) -> Any:
        try:
            with torch.autograd.set_multithreading_enabled(False), lanes.backward_pass():
                return run_engine(*args, **kwargs)
        finally:
            guard.raise_caught()  # This replaces autograd's complaint that its exception is gone.

    for module in (torch.autograd, torch.autograd.graph):
        vars(module)["_engine_run_backward"] = run_here
