"""Takes a value through a checkpoint."""

from __future__ import annotations

import tempfile
from typing import TypeVar

import torch

T = TypeVar("T")


def saved_and_loaded(value: T) -> T:
    """Pickles the value as `torch.save` does, through a file so that it is not in memory thrice."""
    with tempfile.TemporaryFile() as file:
        torch.save(value, file)
        file.seek(0)
        return torch.load(file, weights_only=False)  # type: ignore[no-any-return]
