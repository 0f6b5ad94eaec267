"""Rules on moving a module to another device or dtype."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial

import torch
from torch import nn

from ..._numerics.numbers import is_half
from ..._values.compare import Options
from ..._values.compare.mismatch import Mismatch
from ..._values.copies import map_tensors
from ..placement import raise_if_devices_mix
from ..results import Result
from ..rules import Findings, rule
from .building import cast, in_precision
from .running import Mode, SparseEmbeddings, with_masks_infinite
from .state import unregistered
from .trial import Trial, plainly


@rule(
    "`.to(device)` and `.to(dtype)` move every tensor that the module computes with.",
    remedy="Hold a tensor with register_buffer or nn.Parameter, and submodules in nn.ModuleList or "
    "nn.ModuleDict. In forward, give a new tensor the input's device, as x.new_zeros(...) does.",
)
def to_moves_everything(trial: Trial) -> Findings:
    module = trial.module()
    loose = _loose_tensors(module)
    trial.run(module, Mode.EVAL)  # What the call makes anew, as pruning does, cannot be stale.
    after = _loose_tensors(module)
    module.to("meta")
    moved = _loose_tensors(module)  # A class may move them itself, in `to` or `_apply`.
    found = [
        Mismatch(path, "`.to` leaves it behind, since the module has not registered it")
        for path, tensor in loose.items()
        if after.get(path) is tensor and path in moved and not moved[path].is_meta
    ]
    if found:
        return found
    del module, loose, after
    on_meta = trial.module()
    on_meta.to("meta")
    for mode in (Mode.EVAL, Mode.TRAINING):
        sample = map_tensors(partial(_to_meta, trial.device), trial.sample)
        raise_if_devices_mix(partial(trial.run, on_meta, mode, sample=sample))
    return []


@rule(
    "The outputs and the gradients are those that the CPU gives in higher precision.",
    remedy="Give new tensors the input's dtype and device, and keep long sums, squares and "
    "exponentials in float32.",
    idle="the module is random even in eval(), and other dtypes and devices draw other numbers",
)
def matches_higher_precision(trial: Trial) -> Findings:
    wide = torch.float32 if is_half(trial.precision) else torch.float64
    for mode in trial.steady_modes:
        own = partial(_in_own_precision, mode=mode)
        heading = f"{mode.value}, the result (actual) differs from the CPU's in {wide} (expected)"
        if found := trial.compare(heading, own, partial(_on_the_cpu, mode, wide), noisier=own):
            return found
    return _unstable(trial) if trial.steady_modes else None


def _unstable(trial: Trial) -> Findings:
    """A formula that cancels is noisy enough to excuse its own error. So float32 must also do as
    well as exact arithmetic does on numbers that are rounded to float16."""
    if trial.precision != torch.float32 or trial.options.override is not None:
        return []
    mode = trial.steady_modes[-1]
    return trial.but(options=Options(atol=1e-3, rtol=0, equal_nan=True)).compare(
        f"{mode.value}, the result (actual) loses most of its digits, against float64 (expected)",
        partial(_in_own_precision, mode=mode),
        partial(_on_the_cpu, mode, torch.float64),
        precision=torch.float16,
    )


def _in_own_precision(trial: Trial, mode: Mode) -> Result:
    return with_masks_infinite(plainly(mode, gradients=True)(trial))


def _on_the_cpu(mode: Mode, dtype: torch.dtype, trial: Trial) -> Result:
    """The weights are first rounded to the variant's dtype, so that only the arithmetic differs."""
    module = trial.module().cpu()
    cast(module, dtype)
    sample = map_tensors(lambda x: in_precision(dtype, x.cpu()), trial.sample)
    with SparseEmbeddings() if trial.builder.is_large else nullcontext():
        return with_masks_infinite(trial.run(module, mode, gradients=True, sample=sample))


def _to_meta(device: torch.device, tensor: torch.Tensor) -> torch.Tensor:
    """An input that is on another device than the module, as lengths may be, stays there."""
    return tensor.to("meta") if tensor.device.type == device.type else tensor


def _loose_tensors(module: nn.Module) -> dict[str, torch.Tensor]:
    return {path: leaf for path, leaf in unregistered(module) if isinstance(leaf, torch.Tensor)}
