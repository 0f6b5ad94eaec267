"""Runs collectives on sim tensors through gloo, on the tensors' aliases on the host."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from .. import context, dispatcher, tensors
from ..dispatcher import KEY, untraced
from ..operators.crossing import Crossing
from . import flights, nccl, nccl_over_gloo

_c10d: Any = dist.distributed_c10d
_native: Any = torch._C._distributed_c10d


def install() -> None:
    with dispatcher.overriding():
        for name in dispatcher.operator_names("c10d"):
            if dispatcher.has_kernel(name, KEY) and "process_group" in _names(name):
                dispatcher.implement(name, partial(_on_host, name, _names(name)))
    if context.TYPE == "sim":
        dist.Backend.default_device_backend_map["sim"] = "gloo"
        dist.Backend.backend_capability["gloo"].append("sim")
        _serve_the_host_too()


def _names(name: str) -> list[str]:
    return [argument.name for argument in dispatcher.operator(name)._schema.arguments]


def _serve_the_host_too() -> None:
    """Adds the CPU to each group that serves sim, for the CPU's variants in the same process.

    A group that is made with no backend would otherwise serve the accelerator alone.
    """
    configure = _c10d.BackendConfig.__init__

    @untraced
    def __init__(config: Any, *args: Any, **kwargs: Any) -> None:
        configure(config, *args, **kwargs)
        if backend := config.device_backend_map.get("sim"):
            config.device_backend_map.setdefault("cpu", backend)

    _c10d.BackendConfig.__init__ = __init__


@untraced
def _on_host(name: str, names: list[str], /, *args: Any) -> Any:
    context.launch()
    context.raise_fault()
    operator, flight = dispatcher.operator(name), flights.launching()
    with dispatcher.without_function_modes():
        arguments = dict(zip(names, Crossing().to_host(args), strict=False))
        group = dist.ProcessGroup.unbox(arguments["process_group"])
        arguments["process_group"] = _on_the_host(group).boxed()
        if nccl.serves(group):
            nccl.prepare(flight, group, arguments)
            result = nccl_over_gloo.run(name.removeprefix("c10d::"), arguments, group.rank())
        else:
            result = operator(*arguments.values())
    if result is None:
        return None
    work = dist.Work.unbox(result[-1] if isinstance(result, tuple) else result)
    if flight.shows_wait:
        flight.channel.add(work)
    elif name in ("c10d::allreduce_", "c10d::broadcast_"):
        work = _yielding(args[0], work)
    return (args[0], work.boxed()) if len(operator._schema.returns) > 1 else work.boxed()


def _on_the_host(group: Any) -> Any:
    """Returns a group that gives host tensors to the backend which `group` has for the device."""
    twin = _native.ProcessGroup(group.rank(), group.size())
    twin.bound_device_id = group.bound_device_id
    backend = group._get_backend(context.DEVICES[0])
    twin._register_backend(tensors.HOST, _native.ProcessGroup.BackendType.CUSTOM, backend)
    return twin


def _yielding(outputs: list[torch.Tensor], work: Any) -> Any:
    """Returns work whose future holds the sim tensors and not their aliases, for DDP's C++."""

    @untraced
    def finish(done: Any) -> Any:
        done.wait()  # Raises if the collective failed.
        return outputs

    return _native._create_work_from_future(work.get_future().then(finish))
