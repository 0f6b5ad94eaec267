"""Finds out whether a class's own `repr` can stand as the snapshot of an object with tensors."""

from __future__ import annotations

import torch

from ..copies import replace_tensors
from ..foreign import array_types
from ..parts import is_from_the_standard_library
from ..walk import leaves, tensors_in
from .text import without_addresses

_MOST_ELEMENTS = 256  # Each takes one call of `repr`.


def repr_tells_all(value: object) -> bool:
    """Says whether a change to any one element shows in the `repr`, by trying each on a copy."""
    owner = next(cls for cls in type(value).__mro__ if "__repr__" in vars(cls))
    if is_from_the_standard_library(owner):
        return False
    tensors = tensors_in(value)
    arrays = [leaf for _, leaf in leaves(value) if isinstance(leaf, array_types())]
    try:
        text = repr(value)
        return (
            text == without_addresses(text)
            and sum(x.numel() for x in tensors.values()) <= _MOST_ELEMENTS
            and all(isinstance(x, torch.Tensor) or _is_printed(x, text) for x in arrays)
            and all(_shows(value, path, tensor) for path, tensor in tensors.items())
        )
    except Exception:  # The class or the tensor cannot be tried in this way.
        return False


def _is_printed(array: object, text: str) -> bool:
    return "..." not in text and (repr(array) in text or str(array) in text)


def _shows(value: object, path: str, tensor: torch.Tensor) -> bool:
    def text(flat: torch.Tensor) -> str:
        return repr(replace_tensors(value, {path: flat.view(tensor.shape)}))

    flat = tensor.detach().flatten()
    before = text(flat)
    for place in range(len(flat)):
        changed = flat.clone()
        changed[place] = 0 if abs(flat[place].item()) > 0.5 else 1
        if text(changed) == before:
            return False
    return True
