"""Tells the race checker of functional collectives, which are waited for by an operator in C++."""

from __future__ import annotations

import itertools
import weakref
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from .. import dispatcher, memory, tensors
from ..dispatcher import untraced
from ..ordering import lanes
from ..ordering.timelines import Clock, Timeline

_GENERIC = "CompositeExplicitAutograd"
_timelines = itertools.cycle(
    [Timeline("a functional collective", remedy="wait_tensor() on its result") for _ in range(32)]
)
_end_of: weakref.WeakKeyDictionary[memory.Storage, Clock] = weakref.WeakKeyDictionary()


def install() -> None:
    for name in dispatcher.operator_names("_c10d_functional"):
        is_wait = "::wait_tensor" in name
        takes_group = "group_name" in str(dispatcher.operator(name)._schema)
        is_between_two = any(word in name for word in ("send", "recv", "p2p"))
        if (
            dispatcher.has_kernel(name, _GENERIC)
            and (is_wait or takes_group)
            and not is_between_two
        ):
            native = dispatcher.generic_kernel(name)
            dispatcher.implement(name, partial(_wait if is_wait else _launch, name, native))


@untraced
def _launch(name: str, native: dispatcher.Kernel, /, *args: Any, **kwargs: Any) -> Any:
    with dispatcher.without_function_modes():
        result, timeline = native(*args, **kwargs), next(_timelines)
        launch = timeline.launch(name.partition("::")[2])
        for tensor in _on_device(result):
            timeline.wait_for(lanes.current(tensor.get_device()).now())
            memory.use(tensor, True, launch)
            _end_of[tensor.untyped_storage()] = timeline.now()
    return result


@untraced
def _wait(name: str, native: dispatcher.Kernel, /, waited: Any) -> Any:
    with dispatcher.without_function_modes():
        result = native(waited)
        for tensor in _on_device(waited):
            lanes.current(tensor.get_device()).wait_for(_end_of.get(tensor.untyped_storage(), {}))
    return result


def _on_device(value: Any) -> list[torch.Tensor]:
    return list(filter(tensors.is_on_device, tree_leaves(value)))
