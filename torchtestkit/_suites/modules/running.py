"""Calls a module once, and records its outputs and the gradients of their random weighted sum."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode

from ..._numerics.derivatives import Tensors
from ..._numerics.folding import WIDTH, folded
from ..._numerics.noise import Nudge
from ..._numerics.numbers import weights_like, widened
from ..._numerics.seeds import generator_for
from ..._numerics.stored import inexact_in, stored_values, with_stored_values
from ..._values.copies import copy_tensors
from ..._values.walk import leaves, require_visible, tensors_in
from ..results import Result, flattened, inexact_of, shown
from ..sample import Sample

GRADIENT = "the gradient of "
SUBMODULE = "submodule "

_DROPOUTS = (
    *(nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d),
    *(nn.AlphaDropout, nn.FeatureAlphaDropout, nn.RReLU, nn.MultiheadAttention),
)


class Mode(enum.Enum):
    EVAL = "in eval()"
    TRAINING = "in training"
    STEADY = "in training, with dropout off"
    """For two ways to call a module that need not draw the same random numbers."""

    def enter(self, module: nn.Module) -> None:
        module.train(self is not Mode.EVAL)
        if self is Mode.STEADY:
            stop_dropout(module)


class SparseEmbeddings(TorchFunctionMode):
    """In float64, the dense gradients of a large, tied table would take most of the memory."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.embedding and not kwargs["scale_grad_by_freq"]:
            table = args[1]
            if table.is_leaf and table.is_cpu and table.dtype == torch.float64:
                kwargs = {**kwargs, "sparse": kwargs["sparse"] or table.numel() > WIDTH}
        return func(*args, **kwargs or {})


class TrueEmbeddings(SparseEmbeddings):
    """Also turns off the options by which an embedding is meant to have another gradient."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.embedding:
            kwargs = {**kwargs, "padding_idx": None, "scale_grad_by_freq": False}
        return super().__torch_function__(func, types, args, kwargs)


def stop_dropout(module: nn.Module) -> None:
    """Turns off the randomness of torch's own layers."""
    for each in module.modules():
        if isinstance(each, _DROPOUTS):
            each.training = False
        elif isinstance(each, nn.RNNBase):
            each.dropout = 0.0


def allow_backward(module: nn.Module) -> None:
    """cuDNN has no backward pass for a recurrent layer in `eval()`. This one computes the same."""
    for each in module.modules():
        if isinstance(each, nn.RNNBase) and not each.training:
            each.training, each.dropout = True, 0.0


def outputs_of(returned: Any, path: str = "output") -> Result:
    """Returns the tensors, numbers and texts in what a module returned, by path."""
    require_visible(returned, "A module's suite", path)
    return {
        at: torch.tensor(leaf, dtype=torch.float64, device="cpu")
        if isinstance(leaf, float)
        else leaf
        for at, leaf in flattened(leaves(returned, path)).items()
        if isinstance(leaf, torch.Tensor | numbers.Number | str | None)
    }


def kept(result: Result) -> Result:
    """Copies a result, so that neither a later call nor a backward pass can change it."""
    return {k: x.detach().clone() if isinstance(x, torch.Tensor) else x for k, x in result.items()}


def with_masks_infinite(result: Result) -> Result:
    """Makes results of two dtypes comparable, where each has its least value as a mask."""
    return result | {
        path: y.masked_fill(y == torch.finfo(y.dtype).min, -torch.inf)
        for path, y in inexact_of(result).items()
        if y.is_floating_point() and y.element_size() > 1
    }


def nudge_all(tensors: Iterable[tuple[str, torch.Tensor]], nudge: Nudge | None) -> None:
    if nudge is not None:
        for name, tensor in tensors:
            nudge.move(tensor, name)


def nudged(sample: Sample, nudge: Nudge | None) -> Sample:
    """Returns a copy of the sample, moved by the nudge if there is one."""
    sample = copy_tensors(sample)
    nudge_all(tensors_in(sample).items(), nudge)
    return sample


def inputs_to_vary(sample: Sample, try_tracking: Callable[[str], object]) -> list[str]:
    """Returns the paths of the inputs to take gradients by.

    They are those that require grad or, if none does, the floating ones, but for masks and for
    those on which `try_tracking` raises, as it does for the weights of a loss.
    """
    floating, first = inexact_in(sample), next(iter(tensors_in(sample)), None)
    if marked := [path for path, tensor in floating.items() if tensor.requires_grad]:
        return marked
    paths = []
    for path, tensor in floating.items():
        if path == first or not _is_a_mask(tensor):
            with suppress(RuntimeError):
                try_tracking(path)
                paths.append(path)
    return paths


def _is_a_mask(tensor: torch.Tensor) -> bool:
    values = widened(stored_values(tensor)).real
    return values.numel() > 2 and len(values.unique()) <= 2


def tracking(sample: Sample, paths: Sequence[str]) -> tuple[Sample, dict[str, torch.Tensor]]:
    """Returns a copy of the sample, and the leaves that its tensors at `paths` come from."""
    sample = copy_tensors(sample)
    tensors = tensors_in(sample)
    # Self-attention gets one tensor three times, and may rely on that.
    firsts = {id(tensors[path]): path for path in reversed(paths)}
    tracked = {k: stored_values(tensors[k]).detach().requires_grad_() for k in firsts.values()}
    views = {path: _Alias.apply(x) for path, x in tracked.items()}  # type: ignore[no-untyped-call]
    given = {k: views[firsts[id(x)]] for k, x in tensors.items() if id(x) in firsts}
    return with_stored_values(sample, given), {shown(k): tracked[k] for k in paths if k in tracked}


class _Alias(torch.autograd.Function):
    """Gives a tensor with a leaf's strides that, unlike the leaf, may be changed in place."""

    @staticmethod
    def forward(ctx: Any, leaf: torch.Tensor) -> torch.Tensor:
        return leaf.data

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> torch.Tensor:
        return gradient


def weights_for(outputs: Result, seed: object) -> Tensors:
    """Draws a weight for each element of the outputs. Their squares add up to about 1 in each."""
    return {
        path: weights_like(y, generator_for(path, seed)) / 2 ** (y.numel().bit_length() // 2)
        for path, y in inexact_of(outputs).items()
    }


def backward(outputs: Mapping[str, Any], weights: Tensors) -> None:
    """Adds the gradients of the outputs' weighted sum to the `.grad` of all that it comes from."""
    if paths := [path for path in weights if outputs[path].requires_grad]:
        torch.autograd.backward([outputs[k] for k in paths], [weights[k] for k in paths])


def folded_gradients(
    outputs: Result, weights: Tensors, tensors: Mapping[str, torch.Tensor]
) -> dict[str, torch.Tensor]:
    """Returns the gradients that reach `tensors`. Each is folded and freed once it is made."""
    found: dict[str, torch.Tensor] = {}

    def take(name: str, tensor: torch.Tensor) -> None:
        if tensor.grad is not None:
            found[name], tensor.grad = folded(tensor.grad) + found.get(name, 0), None

    with ExitStack() as hooks:
        for name, tensor in tensors.items():
            tensor.grad = None
            hooks.enter_context(tensor.register_post_accumulate_grad_hook(partial(take, name)))
        backward(outputs, weights)
    return {name: found[name] for name in tensors if name in found}


def gradients_by_path(found: Tensors, tensors: Mapping[str, torch.Tensor]) -> Result:
    """Names folded gradients as a result does. One that is missing counts as zeros."""
    result = {}
    for name, x in tensors.items():
        is_folded = x.numel() > WIDTH
        zeros = torch.zeros(WIDTH if is_folded else x.shape, dtype=torch.float64, device="cpu")
        result[f"{GRADIENT}{name}{', folded' * is_folded}"] = found.get(name, zeros)
    return result


@contextmanager
def recording_submodules(module: nn.Module) -> Iterator[Result]:
    """Gives a result that gets each submodule's first outputs, in the order in which they come."""
    recorded: Result = {}

    def record(name: str, submodule: object, args: object, returned: object) -> None:
        for path, leaf in kept(outputs_of(returned, f"{SUBMODULE}{name}: output")).items():
            recorded.setdefault(path, leaf)

    with ExitStack() as hooks:
        for name, each in module.named_modules():
            if name:
                hook = torch.compiler.disable(partial(record, f"{name} ({type(each).__name__})"))
                hooks.enter_context(each.register_forward_hook(hook))
        yield recorded
