"""Finds writes outside a tensor, and reads of memory that is outside a tensor or unwritten.

The suites for kernels, modules and optimizers each say how their code runs between bands.
"""

from __future__ import annotations

import bisect
import math
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch

from .._base.words import counted
from .._numerics.bands import BACKWARD, Bands, Block, Poison, Region
from .._numerics.numbers import largest, widened
from .._values.compare.mismatch import Mismatch
from .._values.compare.options import is_inexact
from .._values.outlines import short_name
from .._values.plain import is_plain
from .results import Result, inexact_of
from .rules import Findings, headed

Subject = Callable[[Bands], Result]
"""Runs the code under test from the start, the same every time, with its tensors between bands."""

POISONS = (math.nan, math.inf, -math.inf)
"""A maximum may ignore a NaN, and a sum may multiply a large value by zero."""

REMEDY = (
    "Make a tensor with zeros in place of empty, unless each element is written before it is "
    "read. In a kernel, check the index against the size, for the last block too."
)

UNSTEADY = "it changes from call to call, so a read of poison cannot be told"

_SIDES = {"before": "before its start", "after": "past its end"}


@dataclass(frozen=True)
class _Run:
    """One run between bands. It lets the blocks go, since they may hold a whole model."""

    result: Result
    blocks: Sequence[tuple[str, int]]
    """The name of each block, and how many elements wide its bands are."""
    writes: list[Mismatch]


def strays(subject: Subject, poisons: Sequence[float] = POISONS, noise: float = 0) -> Findings:
    """Runs the subject with zeros around its tensors, and then with each poison.

    A change of less than `noise` times the largest value in the whole result does not count.
    """
    clean = _run(subject, Poison(0))
    if not clean.blocks:
        return None
    floor = noise and noise * max(map(largest, inexact_of(clean.result).values()), default=0)
    for poison in map(Poison, poisons):
        run = _run(subject, poison)
        if writes := run.writes or clean.writes:
            return writes
        if effect := _effect(run.result, clean.result, floor):
            return [_traced(subject, clean, floor, poison, effect)]
    return []


def _run(subject: Subject, poison: Poison) -> _Run:
    result = subject(bands := Bands(poison))
    returned = {
        y.untyped_storage().data_ptr(): path
        for path, y in reversed(result.items())
        if isinstance(y, torch.Tensor) and is_plain(y)
    }
    blocks = [(_name(block, returned), len(block.before)) for block in bands.blocks]
    writes = [
        Mismatch(name, f"a write {counted(distance, 'element')} {_SIDES[side]}")
        for (name, _), block in zip(blocks, bands.blocks, strict=True)
        for side, distance in block.writes()
    ]
    if bands.phase == BACKWARD:
        writes = headed(f"in the {BACKWARD}", writes)
    return _Run(result, blocks, writes)


def _effect(poisoned: Result, clean: Result, floor: float) -> str | None:
    """Says where poison has reached the result. A small change may be from the order of atomics."""
    for path, y in poisoned.items():
        if isinstance(y, torch.Tensor) and not y.is_meta and y.numel():
            if y.shape != getattr(clean.get(path), "shape", None):
                return f"the shape of {path}"
            a, e = widened(y), widened(clean[path])
            is_same = (a == e) | (a.isnan() & e.isnan())
            is_near = (a - e).abs() < (max(largest(e) / 16, floor) if is_inexact(y.dtype) else 0)
            if len(places := (~(is_same | is_near)).nonzero()):
                return f"{path} at {places[0].tolist()}"
    return None


def _traced(subject: Subject, clean: _Run, floor: float, poison: Poison, effect: str) -> Mismatch:
    """Poisons one region at a time, and then less and less of it, to find what is read."""

    def effect_of(poison: Poison) -> str | None:
        return _effect(_run(subject, poison).result, clean.result, floor)

    if effect_of(Poison(0)):
        return Mismatch(effect, UNSTEADY)
    # A model has hundreds of blocks, so halving finds the first whose poison shows.
    number = bisect.bisect(
        range(len(clean.blocks) - 1),
        False,
        key=lambda n: bool(effect_of(replace(poison, blocks=range(n + 1)))),
    )
    name, width = clean.blocks[number]
    regions: Sequence[Region] = typing.get_args(Region)
    for region in regions:
        alone = replace(poison, blocks=[number], region=region)
        if not (reached := effect_of(alone)):
            continue
        if region == "inside":
            return Mismatch(name, f"an element that has not been written reaches {reached}")
        farthest = bisect.bisect(
            range(1, width + 1),
            False,
            key=lambda d, p=alone: not effect_of(replace(p, distance=d)),  # type: ignore[misc]
        )
        place = f"{counted(farthest, 'element')} {_SIDES[region]}"
        return Mismatch(name, f"a read {place} reaches {reached}")
    return Mismatch(effect, "it depends on memory that is outside the tensors, or unwritten")


def _name(block: Block, returned: dict[int, str]) -> str:
    """`returned` has the path of each tensor in the result, by the address of its storage."""
    if block.name is not None:
        return block.name
    if path := returned.get(block.tensor.untyped_storage().data_ptr()):
        return f"{path}, from the {BACKWARD}" if block.phase == BACKWARD else path
    kind = f"{short_name(block.tensor.dtype)}{list(block.shape)}"
    return f"a {kind} that the {block.phase} allocated"
