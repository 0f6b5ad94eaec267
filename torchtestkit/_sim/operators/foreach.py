"""Runs each `_foreach_` operator in one trip to the host, and not one trip for each tensor."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import dispatcher
from ..dispatcher import untraced
from .kernel import run_on_host


def kernels() -> dict[str, dispatcher.Kernel]:
    """Returns the kernels by name.

    Overloads with `out`, or with a lone tensor among the lists, are left out: such a tensor has
    rules of its own.
    """
    return {
        name: partial(_for_each, name, name.partition(".")[0].endswith("_"))
        for name in dispatcher.operator_names("aten")
        if name.startswith("aten::_foreach_")
        and name.partition(".")[2] in ("", "List", "Scalar", "ScalarList")
    }


@untraced
def _for_each(name: str, in_place: bool, /, *args: Any, **kwargs: Any) -> Any:
    with dispatcher.without_function_modes():
        listed = [x for arg in args if isinstance(arg, list) for x in arg if isinstance(x, Tensor)]
        if len({x.device for x in listed}) > 1 or any(map(Tensor.is_inference, listed)):
            # Use torch's own loop, in which each operator decides whether it accepts such tensors.
            return dispatcher.cpu_kernel(name)(*args, **kwargs)
        if in_place:  # torch leaves version counts to the kernel, which here sees only aliases.
            torch.autograd.graph.increment_version(args[0])
    return run_on_host(name, *args, **kwargs)
