"""Gives every operator its kernel on sim."""

from __future__ import annotations

from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor

from .. import dispatcher, findings, memory, streams, tensors
from ..dispatcher import AUTOGRAD_KEY, KEY, Kernel, cpu_kernel, untraced
from . import allocation, batch_norm, copies, foreach, recurrent
from .attention import attention
from .kernel import run_on_host

# These operators touch no data, so their CPU kernels work on sim tensors as they are.
_METADATA_ONLY = """
    as_strided view _reshape_alias unfold view_as_real view_as_complex is_set_to
    set_.source_Storage set_.source_Storage_storage_offset set_.source_Tensor
"""

# torch writes these once for all devices, but in terms of a kernel that each device must bring.
_CHOOSE_BY_DEVICE = "convolution _convolution convolution_backward"

# torch's generic `clone` is an allocation and a copy, which would take two trips to the host.
_ONE_TRIP = "clone"

_OTHER_LAYOUTS = ("Sparse", "SparseCsr", "Quantized", "NestedTensor")


def install() -> None:
    kernels: dict[str, Kernel] = {
        name: partial(run_on_host, name)
        for name in dispatcher.operator_names("aten")
        if dispatcher.has_kernel(name, "CPU") and name not in allocation.FACTORIES
    }
    kernels |= {name: partial(run_on_host, name) for name in _names(_CHOOSE_BY_DEVICE, _ONE_TRIP)}
    kernels |= {name: cpu_kernel(name) for name in _names(_METADATA_ONLY)}
    kernels |= foreach.kernels() | batch_norm.kernels()
    kernels |= {
        "aten::copy_": copies.copy,
        "aten::_to_copy": copies.to_copy,
        "aten::_efficientzerotensor": torch.ops.aten.zeros.default,
        "aten::_lazy_clone": torch.ops.aten.clone.default,
        "aten::record_stream": _record_stream,
    }
    for name, kernel in kernels.items():
        dispatcher.implement(name, kernel)
    dispatcher.implement_the_rest(run_on_host, KEY)
    allocation.install()
    _refuse_other_layouts()
    for key in (KEY, AUTOGRAD_KEY):
        dispatcher.implement("aten::_has_compatible_shallow_copy_type", _can_swap_data, key)
        dispatcher.implement("aten::_thnn_fused_lstm_cell", recurrent.lstm_cell, key)
        dispatcher.implement("aten::_thnn_fused_gru_cell", recurrent.gru_cell, key)
        dispatcher.implement("aten::scaled_dot_product_attention", attention, key)


def _names(*lists: str) -> list[str]:
    return [f"aten::{name}" for names in lists for name in names.split()]


def _refuse_other_layouts() -> None:
    for layout in _OTHER_LAYOUTS:
        dispatcher.implement_the_rest(_refuse, layout + KEY)
    # torch can build a compressed tensor with no kernel of sim's, and then fails obscurely on it.
    for name in dispatcher.operator_names("aten"):
        if name == "aten::_to_copy" or dispatcher.has_kernel(name, "SparseCsrCPU"):
            dispatcher.implement(name, _refuse, f"SparseCsr{KEY}")


@untraced
def _record_stream(tensor: Tensor, stream: torch.Stream) -> None:
    history, lane = memory.history_of(tensor.untyped_storage()), streams.lane_of(stream)
    if history is not None and lane not in history.recorded:
        history.recorded += (lane,)


@untraced
def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise findings.limit("sparse, quantized or nested tensors")


@untraced
def _can_swap_data(one: Tensor, other: Tensor) -> bool:
    """Lets `Module.to` swap a parameter's data. New parameters would untie shared weights."""
    return all(
        (x.is_cpu or tensors.is_on_device(x))
        and x.layout is torch.strided
        and not (x.is_quantized or x.is_nested)
        and type(x).__torch_dispatch__ is Tensor.__torch_dispatch__
        for x in (one, other)
    )
