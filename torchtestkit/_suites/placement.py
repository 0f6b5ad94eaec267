"""Finds tensors on the wrong device without an accelerator, by running on `meta` in its place."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .._values.walk import tensors_in

_MIXED = re.compile(
    r"on the same device|not on the expected device|[Ee]xpected device|two different dev"
)
# On an accelerator these refuse a CPU tensor, and on `meta` they let it pass.
_LAX = frozenset(
    {"matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "mv", "addmm", "baddbmm", "einsum"}
    | {"linear", "embedding", "gather", "index_select", "layer_norm", "batch_norm"}
    | {f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3)}
)
_RECURRENT = frozenset({"lstm", "gru", "rnn_tanh", "rnn_relu", "lstm_cell", "gru_cell"})


class _StrictMeta(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := getattr(func, "__name__", "")) in _LAX or name in _RECURRENT:
            devices = {
                x.device.type
                for x in tensors_in((args, kwargs)).values()
                # A packed sequence keeps its lengths on the CPU.
                if x.dim() and (name in _LAX or x.dtype != torch.int64)
            }
            if devices == {"cpu", "meta"}:
                raise RuntimeError(
                    f"{name} needs its tensors on the same device: one is on the CPU"
                )
        return func(*args, **kwargs or {})


def raise_if_devices_mix(run_on_meta: Callable[[], object]) -> None:
    """Calls the function, and lets through only torch's error for tensors on two devices.

    Any other error shows nothing: `meta` tensors have no values, which right code may ask for.
    """
    try:
        with _StrictMeta():
            run_on_meta()
    except Exception as error:
        if _MIXED.search(str(error)):
            raise
