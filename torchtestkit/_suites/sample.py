"""The arguments of one call to an operator or a module."""

from __future__ import annotations

import contextlib
import copy
import reprlib
from dataclasses import dataclass
from typing import Any

import torch

from .._values.copies import map_tensors
from .._values.outlines import outline


@dataclass(init=False, repr=False, eq=False)
class Sample:
    """The arguments of one call: `Sample(x, dim=1)` stands for `op(x, dim=1)`.

    Args:
        args, kwargs: What the operator and its reference, or the module, are called with.

    Example:
        def samples(self, device, dtype):
            yield Sample(self.make_tensor(4, 8), dim=1).named("by rows")
    """

    __module__ = "torchtestkit"

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    name: str

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        self.args, self.kwargs, self.name = args, kwargs, ""

    def named(self, name: str) -> Sample:
        """Returns the same sample with a `name` for failures to show: `Sample(x).named("big")`."""
        named = copy.copy(self)
        named.name = name
        return named

    def __repr__(self) -> str:
        args, kwargs = self.args, self.kwargs
        with contextlib.suppress(Exception):  # A container may refuse to hold what is no tensor.
            args, kwargs = map_tensors(_Outline, (args, kwargs))
        shown = [*map(_brief.repr, args), *(f"{k}={_brief.repr(v)}" for k, v in kwargs.items())]
        return f"Sample({', '.join(shown)})" + (f".named({self.name!r})" if self.name else "")


class _Outline:
    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor

    def __repr__(self) -> str:
        return outline(self.tensor)


_brief = reprlib.Repr()
_brief.maxother = 80
