"""Gives every operator its kernel on sim."""

from __future__ import annotations

from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor

from . import context, dispatcher, foreach, recurrent, tensors
from .attention import attention
from .dispatcher import AUTOGRAD_KEY, KEY, Kernel, cpu_kernel, untraced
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
        if dispatcher.has_kernel(name, "CPU")
    }
    kernels |= {name: partial(run_on_host, name) for name in _names(_CHOOSE_BY_DEVICE, _ONE_TRIP)}
    kernels |= {name: cpu_kernel(name) for name in _names(_METADATA_ONLY)}
    kernels |= foreach.kernels()
    kernels |= {
        "aten::copy_": _copy,
        "aten::_to_copy": _to_copy,
        "aten::_efficientzerotensor": torch.ops.aten.zeros.default,
        "aten::_lazy_clone": torch.ops.aten.clone.default,
        "aten::record_stream": untraced(lambda tensor, stream: None),
    }
    for name, kernel in kernels.items():
        dispatcher.implement(name, kernel)
    dispatcher.implement_the_rest(run_on_host, KEY)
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
def _copy(target: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    context.launch()
    with dispatcher.without_function_modes():
        ends = [tensors.on_host(x) if tensors.is_on_device(x) else x for x in (target, source)]
        if ends[0] is target or (ends[1] is source and not non_blocking):
            context.wait()
        ends[0].copy_(ends[1])
    return target


@untraced
def _to_copy(tensor: Tensor, *, non_blocking: bool = False, **options: Any) -> Any:
    # A non-blocking copy to the host would ask for pinned memory, which sim cannot allocate.
    non_blocking &= options.get("device") != tensors.HOST
    with dispatcher.without_function_modes():
        return cpu_kernel("aten::_to_copy")(tensor, non_blocking=non_blocking, **options)


@untraced
def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise context.Unsupported("sparse, quantized or nested tensors")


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
