"""Implements `@modules`, for the entries of torch's module database."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from .._variants.axes import Choice
from ._entries import OverEntries, in_order
from ._missing import explain_missing


class TrainEvalMode(enum.Enum):
    train_only = 1
    eval_only = 2
    train_and_eval = 3


class modules(OverEntries):
    """Gives a test a variant for each `module_info` and `dtype`, and each value of `training`."""

    spelling = "@modules"

    def __init__(
        self,
        module_info_iterable: Iterable[Any],
        allowed_dtypes: Iterable[torch.dtype] | None = None,
        train_eval_mode: TrainEvalMode = TrainEvalMode.train_and_eval,
        skip_if_dynamo: bool = True,
    ) -> None:
        super().__init__("module_info,dtype,training", module_info_iterable, skip_if_dynamo)
        self.allowed = None if allowed_dtypes is None else set(allowed_dtypes)
        self.modes = [mode for mode in ("train", "eval") if mode in train_eval_mode.name]

    def variants(self, entry: Any, device: str) -> Iterator[Choice]:
        modes = self.modes if entry.train_and_eval_differ else self.modes[:1]
        for mode in modes:
            text = entry.formatted_name + (f"_{mode}_mode" if modes[1:] else "")
            for dtype in in_order(entry.supported_dtypes(device), self.allowed):
                yield text, {"dtype": dtype, "training": mode == "train"}


__getattr__ = explain_missing(__name__)
