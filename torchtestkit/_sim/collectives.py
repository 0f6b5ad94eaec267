"""Runs collectives on sim tensors through gloo, on the tensors' aliases on the host."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from . import context, dispatcher
from .crossing import Crossing
from .dispatcher import KEY, untraced

_c10d: Any = dist.distributed_c10d
_native: Any = torch._C._distributed_c10d


def install() -> None:
    with dispatcher.overriding():
        for name in dispatcher.operator_names("c10d"):
            if dispatcher.has_kernel(name, KEY):
                dispatcher.implement(name, partial(_on_host, name))
    dist.Backend.default_device_backend_map[context.TYPE] = "gloo"
    dist.Backend.backend_capability["gloo"].append(context.TYPE)
    _serve_the_host_too()


def _serve_the_host_too() -> None:
    """Adds the CPU to each group that serves sim, because the CPU does sim's work.

    A group that is made with no backend would otherwise serve the accelerator alone.
    """
    configure = _c10d.BackendConfig.__init__

    @untraced
    def __init__(config: Any, *args: Any, **kwargs: Any) -> None:
        configure(config, *args, **kwargs)
        if backend := config.device_backend_map.get(context.TYPE):
            config.device_backend_map.setdefault("cpu", backend)

    _c10d.BackendConfig.__init__ = __init__


@untraced
def _on_host(name: str, /, *args: Any) -> Any:
    context.launch()
    context.wait()  # gloo copies from a GPU to the host.
    crossing = Crossing()
    with dispatcher.without_function_modes():
        result = dispatcher.operator(name)(*crossing.to_host(args))
        if not isinstance(result, tuple):
            return result
        outputs = crossing.to_device(result[0], context.state.current)
    return outputs, _yielding(outputs, result[1])


def _yielding(outputs: Any, boxed: Any) -> Any:
    """Returns work whose future holds the sim tensors and not their aliases, for DDP's hooks."""
    if not (isinstance(outputs, list) and outputs and isinstance(outputs[0], torch.Tensor)):
        return boxed

    @untraced
    def finish(done: Any) -> Any:
        done.wait()  # Raises if the collective failed.
        return outputs

    future = dist.Work.unbox(boxed).get_future().then(finish)
    return _native._create_work_from_future(future).boxed()
