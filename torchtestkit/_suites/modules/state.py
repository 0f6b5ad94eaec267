"""Takes a small record of all that a module holds, so that a failure can name what has changed."""

from __future__ import annotations

import numbers
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from ..._numerics.folding import folded
from ..._values.parts import open_value
from ..._values.plain import readings
from ..._values.walk import leaves
from ..results import Result, shown
from .building import named_tensors

ON_META = "a tensor on meta"


def unregistered(module: nn.Module) -> Iterator[tuple[str, Any]]:
    """Yields the leaves in the plain attributes of a module and its submodules, by path."""
    known = set(map(id, [*module.modules(), *module.parameters(), *module.buffers()]))
    for name, each in module.named_modules():
        opened = open_value(each)
        for step, part in opened.extras.items() if opened else ():
            for path, leaf in () if id(part) in known else leaves(part, everything=True):
                if id(leaf) not in known:
                    yield shown(name + step + path), leaf
            if open_value(part) is not None:  # Many submodules may hold one configuration.
                known.add(id(part))


def state_of(module: nn.Module) -> Result:
    """Returns the module's tensors, folded, and its numbers: registered or not, by path."""
    state: Result = {}
    for path, leaf in [*named_tensors(module), *unregistered(module)]:
        if isinstance(leaf, numbers.Number):
            state[path] = leaf
        elif isinstance(leaf, torch.Tensor) and not nn.parameter.is_lazy(leaf):
            for step, part in readings(leaf.detach()).items():
                state[path + step] = ON_META if part.is_meta else folded(part)
    return state
