"""Lines up the tensors of several results. Nothing is broadcast, and nothing is left out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from .._base.errors import UsageError
from .._values.compare.foreign import array_types, from_array
from .._values.compare.mismatch import Mismatch
from .numbers import widened
from .trees import leaves


def arrays_in(value: Any) -> dict[str, torch.Tensor]:
    found = {}
    for path, leaf in leaves(value):
        if isinstance(leaf, array_types()) and (tensor := from_array(leaf)) is not None:
            if tensor.is_meta:
                raise UsageError("A meta tensor has no values to measure. Write assertEqual.")
            found[path] = tensor
    return found


def align(**named: Any) -> tuple[list[Mismatch], dict[str, list[torch.Tensor]]]:
    """How the structures differ from the last one, and the tensors that they have in common."""
    *others, last = named
    found = [each for name in others for each in _unlike(name, named[name], last, named[last])]
    arrays = [arrays_in(value) for value in named.values()]
    paths = () if found else arrays[-1]
    return found, {path: [widened(tensors[path]) for tensors in arrays] for path in paths}


def _unlike(name: str, value: Any, model_name: str, model: Any) -> Iterator[Mismatch]:
    ours, theirs = _outline(value), _outline(model)
    for path in ours | theirs:
        a, e = ours.get(path, _Is("nothing")), theirs.get(path, _Is("nothing"))
        if a != e:
            yield Mismatch(path, f"{name} has {a!r:.80} where {model_name} has {e!r:.80}")


def _outline(value: Any) -> dict[str, object]:
    """What must be the same: each tensor's shape, and all that is no tensor."""
    shapes = {path: _Is(f"the shape {list(x.shape)}") for path, x in arrays_in(value).items()}
    return dict(leaves(value)) | shapes


class _Is(str):
    """A description, which prints without quotes."""

    def __repr__(self) -> str:
        return str(self)
