"""The arguments of one call to an operator."""

from __future__ import annotations

import copy
import reprlib
from dataclasses import dataclass
from typing import Any

import torch

from ..._numerics.trees import map_tensors


@dataclass(init=False, repr=False, eq=False)
class Sample:
    """The arguments of one call: `Sample(x, dim=1)` stands for `op(x, dim=1)`."""

    __module__ = "torchtestkit"

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    name: str

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        self.args, self.kwargs, self.name = args, kwargs, ""

    def named(self, name: str) -> Sample:
        """The same sample, with a name for failures to show."""
        named = copy.copy(self)
        named.name = name
        return named

    def __repr__(self) -> str:
        args, kwargs = map_tensors(_Outline, (self.args, self.kwargs))
        shown = [*map(_brief.repr, args), *(f"{k}={_brief.repr(v)}" for k, v in kwargs.items())]
        return f"Sample({', '.join(shown)})" + (f".named({self.name!r})" if self.name else "")


class _Outline:
    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor

    def __repr__(self) -> str:
        shape = "[nested]" if self.tensor.is_nested else list(self.tensor.shape)
        return f"{str(self.tensor.dtype).removeprefix('torch.')}{shape}"


_brief = reprlib.Repr()
_brief.maxother = 80
