"""Checks derivatives on a device that has no float64, as MPS and some of Intel's GPUs have none.

Finite differences need float64, so they are taken on the CPU. The device's own gradients are then
held against the CPU's.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .. import _devices
from .._values.compare.elements import compare_dense
from .._values.compare.options import is_inexact
from .._values.plain import dense
from .._values.walk import tensors_in
from . import derivatives
from .gradcheck import Gradcheck, as_function
from .numbers import in_double, largest, weights_like, widened
from .precision import full_precision

_SHARE = 1e-3  # Of the largest gradient. This is what float32's rounding may add to any of them.


class NeedsTheDevice(Exception):
    """Says that the function cannot be called on the CPU, so its derivatives cannot be checked."""


def device_of(fn: Callable[..., Any], args: Sequence[Any]) -> torch.device | None:
    """Returns the device of an argument or a parameter, if that device has no float64."""
    for tensor in tensors_in((fn, args), everything=True).values():
        device = _devices.KNOWN.get(tensor.device.type)
        if device is not None and not device.supports(torch.float64):
            return tensor.device
    return None


def problem(
    check: Gradcheck, fn: Callable[..., Any], args: Sequence[Any], order: int, forward: bool
) -> str | None:
    """Returns the text of the failure, or `None` if the derivatives are right."""
    with full_precision(), torch.enable_grad():
        on_device, inputs = as_function(fn, args, _in_single, _in_single)
        outputs = on_device(inputs)
        weights = {path: weights_like(y, check.generator) for path, y in outputs.items()}
        actual = derivatives.backward(on_device, inputs, weights)
        on_cpu, wide_inputs = as_function(fn, args, _on_cpu, _on_cpu)
        try:
            on_cpu(wide_inputs)
        except (RuntimeError, TypeError) as error:
            raise NeedsTheDevice(str(error).partition("\n")[0]) from None
        if found := check.problem(fn, args, order, forward, cast=_on_cpu):
            return f"on the CPU, where float64 is to be had, {found}"
        wide_weights = {path: _on_cpu(weight) for path, weight in weights.items()}
        expected = derivatives.backward(on_cpu, wide_inputs, wide_weights)
    peak = max(largest(dense(gradient)) for gradient in expected.values())
    for path, gradient in expected.items():
        ours, theirs = widened(actual[path]), widened(gradient)
        if values := compare_dense(ours, theirs, (_SHARE * peak, check.rtol), True):
            worst = values.worst
            return (
                f"the gradient on {inputs[path].device.type} differs from the CPU's in float64\n"
                f"  by {path} at {list(worst.index)}: {worst.actual:.6g}, and {worst.expected:.6g}"
            )
    return None


def _on_cpu(tensor: torch.Tensor) -> torch.Tensor:
    return in_double(tensor.detach().cpu())


def _in_single(tensor: torch.Tensor) -> torch.Tensor:
    if not is_inexact(tensor.dtype):
        return tensor
    return tensor.detach().to(torch.complex64 if tensor.is_complex() else torch.float32)
