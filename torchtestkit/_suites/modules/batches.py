"""Makes other batches of a sample's examples, and holds the rule that those are independent."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from ..._base.errors import UsageError
from ..._values.compare.mismatch import Mismatch
from ..._values.copies import map_tensors
from ..._values.walk import tensors_in
from ..results import Result, inexact_of
from ..rules import Findings, rule
from ..sample import Sample
from .pairings import Pairings
from .running import Mode
from .trial import Trial

AUTO = "auto"
NO_BATCH = "batch_dim is None, or no sample has a batch of two examples or more"

_MOST_READINGS = 32

Dims = Mapping[str, int | None]
"""For each tensor of a sample, by path, the dimension along which its examples lie, if any."""


@rule(
    "In eval(), one example's output does not depend on the others in its batch.",
    remedy="Check the dim of each mean, softmax, view and squeeze, and batch_first. Look for a "
    "shape [batch] that meets [batch, 1]. If the batch is not the inputs' first dimension, write "
    "batch_dim = 1 in the class, or None for no batch. If an input has the batch's size by "
    "chance, choose another batch size.",
    idle=f"{NO_BATCH}, or no output has a part for each example, or the module is random",
)
def examples_are_independent(trial: Trial) -> Findings:
    if Mode.EVAL not in trial.steady_modes:
        return None
    verdicts = []
    for dims in readings(trial, tried_on=[0]):
        if (found := _independent(trial, dims)) == []:
            return []
        verdicts.append(found)
    return verdicts[0] if verdicts else None


def readings(trial: Trial, tried_on: Sequence[int]) -> Iterator[Dims]:
    """Yields the ways to find examples in the sample that the module accepts, likeliest first.

    The first tensor has its batch at `batch_dim`. Each other one has it at some dimension of the
    same size, or has none, as a mask may have that size by chance. A reading is accepted if the
    module runs on the examples `tried_on`. If none is, the likeliest one's error is raised.
    """
    module, tensors = trial.module(), _distinct(trial.sample)
    dim = _batch_dim(trial.batch_dim, module)
    first = next(iter(tensors.values()), None)
    if dim is None or first is None or first.dim() <= dim or first.size(dim) < 2:
        return
    choices = [_places(x, first.size(dim), dim) for x in list(tensors.values())[1:]]
    errors: list[Exception] = []
    accepted = []
    for others in itertools.islice(itertools.product(*choices), _MOST_READINGS):
        dims = dict(zip(tensors, (dim, *others), strict=True))
        try:
            trial.run(module, Mode.EVAL, sample=batch_of(trial.sample, dims, tried_on))
        except Exception as error:
            errors.append(error.with_traceback(None) if errors else error)
        else:
            accepted.append(dims)
    del module
    # Beside a batch, a sample may well be one example with no batch dimension.
    is_unbatched = first.dim() < max(_rank(sample) for sample in trial.samples)
    if not (accepted or is_unbatched):
        raise errors[0]
    # A tensor that is laid out as the first is has the examples too, if the module can take that.
    alike = [
        path
        for path, x in tensors.items()
        if x.dim() == first.dim() > 1 and _places(x, first.size(dim), dim) == [dim, None]
    ]
    likely = [dims for dims in accepted if all(dims[path] == dim for path in alike)]
    yield from () if is_unbatched else likely or accepted


def batch_of(sample: Sample, dims: Dims, examples: Sequence[int]) -> Sample:
    """Returns a sample with these examples. Their numbers wrap around at the batch's size."""
    tensors = tensors_in(sample)
    by_id = {id(tensors[path]): dim for path, dim in dims.items()}

    def select(tensor: torch.Tensor) -> torch.Tensor:
        if (dim := by_id.get(id(tensor))) is None:
            return tensor
        return torch.cat([tensor.narrow(dim, n % tensor.size(dim), 1) for n in examples], dim)

    return map_tensors(select, sample)  # type: ignore[no-any-return]


def _independent(trial: Trial, dims: Dims) -> Findings:
    path, dim = next(iter(dims.items()))
    size = tensors_in(trial.sample)[path].size(dim or 0)

    def alone(example: int, trial: Trial) -> Result:
        return trial.run(trial.module(), Mode.EVAL, sample=batch_of(trial.sample, dims, [example]))

    def in_the_batch(example: int, trial: Trial) -> tuple[Result, Result]:
        own, whole = alone(example, trial), trial.run(trial.module(), Mode.EVAL)
        parts = {k: _share(y, own.get(k), example, size) for k, y in whole.items()}
        paths = [path for path, part in parts.items() if part is not None]
        return {k: own[k] for k in paths}, {k: parts[k] for k in paths}

    own, whole = alone(0, trial), trial.run(trial.module(), Mode.EVAL)
    if found := [*_outputs_by_pairs(whole, own, size)]:
        return found
    shared = [k for k, y in whole.items() if _share(y, own.get(k), 0, size) is not None]
    # An output with no part for each example, such as a loss, cannot show that they were mixed.
    if inexact_of(whole).keys() - shared and (found := _broadcast_by_pairs(trial, dims, size)):
        return found
    if not shared:
        return None
    del own, whole
    for example in dict.fromkeys([0, size - 1, size // 2]):
        if found := trial.compare(
            f"example {example} alone (actual) differs from itself in the batch (expected)",
            lambda each, n=example: in_the_batch(n, each)[0],  # type: ignore[misc]
            lambda each, n=example: in_the_batch(n, each)[1],  # type: ignore[misc]
        ):
            return found
    return []


def _outputs_by_pairs(whole: Result, own: Result, size: int) -> Iterator[Mismatch]:
    """Finds the outputs that grow with the batch in two dimensions."""
    for path, y in whole.items():
        one: Any = own.get(path)
        are_tensors = isinstance(y, torch.Tensor) and isinstance(one, torch.Tensor)
        if are_tensors and y.numel() == size**2 * one.numel() > 0 and y.dim() > 1:
            shapes = f"{list(one.shape)} for one example, and {list(y.shape)} for {size}"
            yield Mismatch(path, f"it pairs each example with every other: it is {shapes}")


def _broadcast_by_pairs(trial: Trial, dims: Dims, size: int) -> list[Mismatch]:
    """A second batch size tells the batch from a dimension that has its size by chance."""
    module, seen = trial.module(), []
    for count in (size, size + 1):
        with contextlib.suppress(Exception), Pairings(count) as pairings:  # It may need its size.
            trial.run(module, Mode.EVAL, sample=batch_of(trial.sample, dims, range(count)))
        if not pairings.found:
            return []
        seen += pairings.found
    return [Mismatch("", f"{seen[0]}, which pairs each example with every other")]


def _share(whole: object, own: object, example: int, size: int) -> torch.Tensor | None:
    """Returns one example's part of an output, where `own` is the output for that example alone.

    An output that does not grow with the batch, such as a loss, has no such part.
    """
    if not (isinstance(whole, torch.Tensor) and isinstance(own, torch.Tensor)):
        return None
    if whole.dim() != own.dim():  # `squeeze()` has taken the batch away, which the shapes show.
        return whole.narrow(0, example, 1) if whole.dim() and len(whole) == size else None
    grown = [dim for dim in range(whole.dim()) if whole.size(dim) != own.size(dim)]
    if not grown or any(whole.size(dim) != size * own.size(dim) for dim in grown):
        return None
    for dim in grown:
        whole = whole.narrow(dim, example * own.size(dim), own.size(dim))
    return whole


def _batch_dim(given: object, module: nn.Module) -> int | None:
    """Only the module's own `batch_first` counts: a submodule's may be the very mistake."""
    if given == AUTO:
        is_torchs = type(module).__module__ == nn.Transformer.__module__
        speakers = module.modules() if is_torchs else [module]
        return int(any(getattr(each, "batch_first", True) is False for each in speakers))
    if given is None or (type(given) is int and given >= 0):
        return given
    raise UsageError(f"batch_dim is {given!r}. Write a dimension from 0 up, or None for no batch.")


def _distinct(sample: Sample) -> dict[str, torch.Tensor]:
    """Returns the sample's tensors, each once. Only dense ones can be cut into examples."""
    by_id = {id(x): (path, x) for path, x in tensors_in(sample).items()}
    is_dense = all(x.layout == torch.strided and not x.is_nested for _, x in by_id.values())
    return dict(by_id.values()) if is_dense else {}


def _places(tensor: torch.Tensor, size: int, usual: int) -> list[int | None]:
    dims = [dim for dim in range(tensor.dim()) if tensor.size(dim) == size]
    return [*sorted(dims, key=lambda dim: dim != usual), None]


def _rank(sample: Sample) -> int:
    return next((tensor.dim() for tensor in tensors_in(sample).values()), 0)
