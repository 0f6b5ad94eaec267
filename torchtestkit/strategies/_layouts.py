"""Draws the way in which a tensor lies in memory."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hypothesis import strategies as st

from .._base.errors import UsageError, suggest
from .._numerics.layouts import channels_last_order, strides_of
from ._shapes import Shape, shapes

LAYOUTS = ("contiguous", "offset", "expanded", "sliced", "transposed", "channels_last")
"""`tensors(layout=)` chooses among these layouts. The later layouts ask more of a shape."""

_WEIGHTS = dict(zip(LAYOUTS, (1, 1, 2, 2, 3, 3), strict=True))


@dataclass(frozen=True)
class Placement:
    stored: Shape
    """This is the tensor's shape before it is expanded."""
    strides: Sequence[int]
    offset: int = 0


def checked_layouts(given: str | Iterable[str]) -> list[str]:
    is_many = isinstance(given, Iterable) and not isinstance(given, str)
    names: list[object] = list(given) if is_many else [given]
    for name in names or [given]:
        if name not in LAYOUTS:
            raise UsageError(f"tensors() got layout={name!r}. {suggest(name, LAYOUTS)}")
    return [name for name in LAYOUTS if name in names]


def fits(layout: str, shape: Shape) -> bool:
    """Whether `shape` leaves a tensor room to have `layout`."""
    if layout == "contiguous" or 0 in shape:
        return layout == "contiguous"
    if layout == "transposed":
        return len(_long_dims(shape)) > 1
    if layout == "channels_last":
        return len(shape) in (4, 5) and shape[1] > 1 and math.prod(shape[2:]) > 1
    return layout == "offset" or bool(_long_dims(shape))


def shapes_for(layouts: Sequence[str]) -> st.SearchStrategy[Shape]:
    """Draws shapes for `layouts`, with more room to transpose or put channels last than usual."""
    least_dims = [4] if layouts[0] == "channels_last" else [0, 0, 2, 4]
    min_side = {"contiguous": 0, "offset": 1}.get(layouts[0], 2)
    # Unlike `one_of`, this reads the same choices for each minimum, so shrinking can lower the
    # minimum.
    return st.sampled_from(least_dims).flatmap(
        lambda dims: shapes(min_dims=dims, max_dims=5 if dims == 4 else 4, min_side=min_side)
    )


@st.composite
def placements(draw: st.DrawFn, layouts: Sequence[str], shape: Shape) -> Placement:
    # The choice is the same for every shape, so that a layout survives while its shape shrinks.
    wanted = draw(st.sampled_from([name for name in layouts for _ in range(_WEIGHTS[name])]))
    nearest = [*layouts[layouts.index(wanted) :: -1], *layouts]
    layout = next(name for name in nearest if fits(name, shape))
    order, long = list(range(len(shape))), _long_dims(shape)
    match layout:
        case "offset":
            return Placement(shape, strides_of(shape, order), draw(st.integers(1, 9)))
        case "transposed":
            first = draw(st.sampled_from(long[:-1]))
            second = draw(st.sampled_from([dim for dim in long if dim > first]))
            order[first], order[second] = second, first
        case "channels_last":
            order = channels_last_order(len(shape))
        case "sliced":
            # This acts as `whole[..., start::step][:size]` along one dimension. A step of 1 leaves
            # gaps only if there is a long dimension further out.
            dim, start = draw(st.sampled_from(long)), draw(st.integers(0, 2))
            step = draw(st.integers(2 if dim == long[0] else 1, 3))
            whole = [*shape[:dim], start + shape[dim] * step + (step == 1), *shape[dim + 1 :]]
            strides = strides_of(whole, order)
            offset = start * strides[dim]
            strides[dim] *= step
            return Placement(shape, strides, offset)
        case "expanded":
            repeated = draw(st.sets(st.sampled_from(long), min_size=1))
            shape = tuple(1 if dim in repeated else side for dim, side in enumerate(shape))
    return Placement(shape, strides_of(shape, order))


def _long_dims(shape: Shape) -> list[int]:
    return [dim for dim, side in enumerate(shape) if side > 1]
