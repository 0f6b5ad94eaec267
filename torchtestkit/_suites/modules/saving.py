"""Rules on saving and copying a module. Each is tried after some training."""

from __future__ import annotations

import copy
from collections.abc import Callable

import torch
from torch import nn
from torch.nn.utils import parametrize

from ..._numerics.noise import unequal
from ..._values.compare.mismatch import Mismatch
from ..._values.compare.options import is_inexact
from ..._values.copies import map_tensors
from ..results import Result, changes
from ..rules import Findings, headed, rule
from ..saved import saved_and_loaded
from .building import cast, is_lazy, named_tensors
from .running import Mode
from .state import ON_META, state_of
from .trial import Trial

Restore = Callable[[Trial, nn.Module], nn.Module]
"""Makes a second module from a trained one."""


@rule(
    "A fresh instance that loads the state dict gives the same outputs.",
    remedy="Keep all that is learned or drawn at random in a parameter or a persistent buffer, or "
    "in get_extra_state and set_extra_state.",
)
def state_dict_restores(trial: Trial) -> Findings:
    return _is_restored(trial, _by_state_dict)


@rule(
    "A deepcopy gives the same outputs, and shares nothing with the original.",
    remedy="Detach a tensor that forward keeps, and use methods or submodules in place of lambdas "
    "and hooks that refer to self.",
)
def deepcopy_restores(trial: Trial) -> Findings:
    return _is_restored(trial, _by_deepcopy)


@rule(
    "The module can be pickled, and then gives the same outputs.",
    remedy="Hold no lambda, local function, lock or open file, and define the class at the top of "
    "a file. In __getstate__, leave out nothing that forward needs.",
    idle="torch refuses to pickle a module that has a parametrization",
)
def pickle_restores(trial: Trial) -> Findings:
    if any(map(parametrize.is_parametrized, trial.builder.build().modules())):
        return None
    return _is_restored(trial, lambda _, trained: saved_and_loaded(trained))


@rule(
    "Building on `meta`, then `to_empty` and loading the state dict, gives the same outputs.",
    remedy="In __init__, read no tensor's values. Make each buffer persistent, or fill it in "
    "reset_parameters, which is called before loading.",
)
def meta_build_restores(trial: Trial) -> Findings:
    return _is_restored(trial, _by_way_of_meta)


def _is_restored(trial: Trial, restore: Restore) -> Findings:
    trained = _trained(trial)
    expected_state = state_of(trained)
    restored = restore(trial, trained)
    del trained
    state = state_of(restored)
    lost = changes(state, expected_state)
    if empty := [path for path in lost if state.get(path) is ON_META]:
        return [Mismatch(path, "it is still on meta: register it as a buffer") for path in empty]
    actual = _outputs(trial, restored)
    del restored
    if not (found := unequal(actual, trial.telling(_trained_outputs(trial)), trial.exactly)):
        return []
    heading = "the restored module (actual) differs from the trained one (expected)"
    if lost:
        return headed(f"{heading}, and so does its {', '.join(lost[:5])}", found)
    # Equal weights can lie differently in memory, and then be summed in another order.
    return trial.compare(
        heading, lambda each: _outputs(each, restore(each, _trained(each))), _trained_outputs
    )


def _trained(trial: Trial) -> nn.Module:
    module = trial.module()
    trial.train(module, steps=2)
    return module


def _trained_outputs(trial: Trial) -> Result:
    return _outputs(trial, _trained(trial))


def _outputs(trial: Trial, module: nn.Module) -> Result:
    """Some state, such as a count of steps, matters only in training."""
    modes = Mode.EVAL, Mode.TRAINING
    return {f"{k} {mode.value}": y for mode in modes for k, y in trial.run(module, mode).items()}


def _by_state_dict(trial: Trial, trained: nn.Module) -> nn.Module:
    fresh = trial.module(as_another=True)
    fresh.load_state_dict(saved_and_loaded(trained.state_dict()))
    return fresh


def _by_deepcopy(trial: Trial, trained: nn.Module) -> nn.Module:
    copied = copy.deepcopy(trained)
    for tensor in trained.parameters():  # A copy that still uses the original now shows it.
        _spoil(tensor)
    return copied


def _by_way_of_meta(trial: Trial, trained: nn.Module) -> nn.Module:
    with torch.device("meta"):
        fresh = trial.builder.build(as_another=True)
    if is_lazy(fresh):
        trial.run(fresh, Mode.EVAL, sample=map_tensors(lambda x: x.to("meta"), trial.sample))
    if trial.dtype is not None:
        cast(fresh, trial.dtype)
    fresh.to_empty(device=trial.device)
    for _, tensor in named_tensors(fresh):  # Freed memory may hold the right values by luck.
        _spoil(tensor)
    for each in fresh.modules():  # As FSDP does.
        if list(each.buffers(recurse=False)) and hasattr(each, "reset_parameters"):
            each.reset_parameters()  # type: ignore[operator]
    fresh.load_state_dict(saved_and_loaded(trained.state_dict()))
    return fresh


def _spoil(tensor: torch.Tensor) -> None:
    if tensor.layout == torch.strided:
        tensor.detach().fill_(torch.nan if is_inexact(tensor.dtype) else 1)
