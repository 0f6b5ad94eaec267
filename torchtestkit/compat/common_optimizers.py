"""Implements `@optims`, for the entries of torch's optimizer database."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from .._variants.axes import Choice
from ._entries import OverEntries
from ._missing import explain_missing


class optims(OverEntries):
    """Gives a test one variant for each optimizer and dtype, passed as `optim_info` and `dtype`."""

    spelling = "@optims"

    def __init__(
        self, optim_info_iterable: Iterable[Any], dtypes: Iterable[torch.dtype] | None = None
    ) -> None:
        super().__init__("optim_info,dtype", optim_info_iterable)
        self.dtypes = [torch.float32] if dtypes is None else list(dtypes)

    def variants(self, entry: Any, device: str) -> list[Choice]:
        return [(entry.name, {"dtype": dtype}) for dtype in self.dtypes]


__getattr__ = explain_missing(__name__)
