"""Finds a kernel's writes outside its tensors, and its reads of memory that is not its to read."""

from __future__ import annotations

import bisect
import math
import typing
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from ..._base.words import counted
from ..._numerics.bands import Bands, Block, Poison, Region
from ..._numerics.derivatives import incoming
from ..._numerics.numbers import largest, weights_like, widened
from ..._numerics.seeds import generator_for, seed_all
from ..._values.compare.mismatch import Mismatch
from ..._values.compare.options import is_inexact
from ..._values.copies import copy_tensors, map_tensors
from ..._values.plain import is_plain
from ..._values.walk import tensors_in
from ..operators.trial import Trial
from ..results import Result, inexact_of, shown
from ..rules import Findings, headed

POISONS = (math.nan, math.inf, -math.inf)
"""A maximum may ignore a NaN, and a sum may multiply a large value by zero."""

_SIDES = {"before": "before its start", "after": "past its end"}


@dataclass(frozen=True)
class _Run:
    """One call between bands."""

    result: Result
    blocks: Sequence[Block]
    in_forward: int
    """How many of the blocks the forward pass had. The backward pass has the others."""
    writes: list[Mismatch]


def stays_in_bounds(trial: Trial, poisons: Sequence[float] = POISONS) -> Findings:
    """Runs the kernel, forward and backward, with zeros around its tensors and then with poison."""
    clean = _run(trial, Poison(0))
    if not clean.blocks:
        return None
    for poison in map(Poison, poisons):
        run = _run(trial, poison)
        if writes := run.writes or clean.writes:
            return writes
        if effect := _effect(run.result, clean.result):
            return [_traced(trial, clean, poison, effect)]
    return []


def _run(trial: Trial, poison: Poison) -> _Run:
    bands, sample = Bands(poison), copy_tensors(trial.op.sample)
    names = {id(x): shown(path) for path, x in reversed(tensors_in(sample).items())}
    sample = map_tensors(lambda x: bands.around(x, names[id(x)]), sample)
    tensors = tensors_in(sample)
    varied = {k: tensors[k].requires_grad_() for k in trial.varied if is_plain(tensors[k])}
    seed_all(0)
    with bands, torch.enable_grad():
        result = trial.op.result_on(sample)
    in_forward = len(bands.blocks)
    outputs = {path: y for path, y in inexact_of(result).items() if y.requires_grad}
    if writes := _writes(bands.blocks, in_forward, result):
        return _Run(result, bands.blocks, in_forward, writes)
    if outputs and varied:
        weights = incoming({k: weights_like(y, generator_for(k)) for k, y in outputs.items()})
        given = [bands.around(weight, name) for name, weight in weights.items()]
        bands.spare_views_in_backward(outputs.values())
        with bands:
            gradients = torch.autograd.grad(
                list(outputs.values()), list(varied.values()), given, allow_unused=True
            )
        result |= {f"the gradient by {shown(k)}": x for k, x in zip(varied, gradients, strict=True)}
    writes = headed("in the backward pass", _writes(bands.blocks, in_forward, result))
    return _Run(result, bands.blocks, in_forward, writes)


def _writes(blocks: Sequence[Block], in_forward: int, result: Result) -> list[Mismatch]:
    return [
        Mismatch(
            _name(block, number >= in_forward, result),
            f"a write {counted(distance, 'element')} {_SIDES[side]}",
        )
        for number, block in enumerate(blocks)
        for side, distance in block.writes()
    ]


def _effect(poisoned: Result, clean: Result) -> str | None:
    """Says where poison has reached the result. A small change may be from the order of atomics."""
    for path, y in poisoned.items():
        if isinstance(y, torch.Tensor) and not y.is_meta and y.numel():
            if y.shape != getattr(clean.get(path), "shape", None):
                return f"the shape of {path}"
            a, e = widened(y), widened(clean[path])
            is_same = (a == e) | (a.isnan() & e.isnan())
            is_near = (a - e).abs() < (largest(e) / 16 if is_inexact(y.dtype) else 0)
            if len(places := (~(is_same | is_near)).nonzero()):
                return f"{path} at {places[0].tolist()}"
    return None


def _traced(trial: Trial, clean: _Run, poison: Poison, effect: str) -> Mismatch:
    """Poisons one region at a time, and then less and less of it, to find what is read."""

    def effect_of(poison: Poison) -> str | None:
        return _effect(_run(trial, poison).result, clean.result)

    if effect_of(Poison(0)):
        return Mismatch(effect, "it changes from call to call, so a read of poison cannot be told")
    for number, block in enumerate(clean.blocks):
        name = _name(block, number >= clean.in_forward, clean.result)
        regions: Sequence[Region] = typing.get_args(Region)
        for region in regions:
            alone = replace(poison, only=(number, region))
            if not (reached := effect_of(alone)):
                continue
            if region == "inside":
                return Mismatch(name, f"an element that has not been written reaches {reached}")
            distances = range(1, len(block.before) + 1)
            farthest = bisect.bisect(
                distances,
                False,
                key=lambda d, p=alone: not effect_of(replace(p, distance=d)),  # type: ignore[misc]
            )
            place = f"{counted(farthest, 'element')} {_SIDES[region]}"
            return Mismatch(name, f"a read {place} reaches {reached}")
    return Mismatch(effect, "it depends on memory that is outside the tensors, or unwritten")


def _name(block: Block, is_in_backward: bool, result: Result) -> str:
    if block.name is not None:
        return block.name
    memory = block.tensor.untyped_storage().data_ptr()
    for path, y in result.items():
        if isinstance(y, torch.Tensor) and is_plain(y) and y.untyped_storage().data_ptr() == memory:
            return f"{path}, from the backward pass" if is_in_backward else path
    kind = f"{str(block.tensor.dtype).removeprefix('torch.')}{list(block.shape)}"
    return f"a {kind} that the {'backward pass' if is_in_backward else 'call'} allocated"
