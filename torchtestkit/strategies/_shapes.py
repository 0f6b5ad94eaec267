"""Draws shapes."""

from __future__ import annotations

from collections.abc import Sequence

from hypothesis import strategies as st

from .._base.errors import UsageError

Shape = tuple[int, ...]
ShapeLike = int | Sequence[int | st.SearchStrategy[int]] | st.SearchStrategy[Shape]

_SHORT = 4  # By default, a side exceeds its minimum by at most this much.
# A long side can pass two of the widest vectors of 16-bit numbers, and a warp, with a remainder.
_LONG = 70


def shapes(
    *,
    min_dims: int = 0,
    max_dims: int | None = None,
    min_side: int = 0,
    max_side: int | None = None,
) -> st.SearchStrategy[Shape]:
    """Returns a strategy for shapes, including 0-dim and empty shapes.

    The shapes shrink to few dimensions with sides of 1.

    Args:
        min_dims: The least number of dimensions.
        max_dims: The greatest number of dimensions. The default is 4, or `min_dims` if larger.
        min_side: The least size of a dimension.
        max_side: The greatest size of a dimension. By default sides are short, except for an
            occasional long side.

    Example:
        @given(shapes(min_dims=1, max_side=8))
        def test_flatten(self, shape):
            self.assertEqual(torch.ones(shape).flatten().dim(), 1)
    """
    _check_range("dims", min_dims, max_dims)
    _check_range("side", min_side, max_side)
    # If any side could be 0, most shapes would be empty. So at most one side is unusual.
    least = min_side if max_side == 0 else max(min_side, 1)
    side = st.integers(least, least + _SHORT if max_side is None else max_side)
    unusual = [st.sampled_from(range(least, least + _LONG))] if max_side is None else []
    unusual += [st.just(0)] if min_side == 0 else []
    most = max(min_dims, 4) if max_dims is None else max_dims
    return _shapes(st.lists(side, min_size=min_dims, max_size=most), unusual)


@st.composite
def _shapes(
    draw: st.DrawFn, usual: st.SearchStrategy[list[int]], unusual: list[st.SearchStrategy[int]]
) -> Shape:
    sides = draw(usual)
    if sides and unusual and draw(st.booleans()):
        sides[draw(st.integers(0, len(sides) - 1))] = draw(st.one_of(unusual))
    return tuple(sides)


def broadcastable_shapes(
    count: int = 2, *, to: ShapeLike | None = None
) -> st.SearchStrategy[tuple[Shape, ...]]:
    """Returns a strategy for tuples of shapes that broadcast together.

    The shapes shrink towards being equal.

    Args:
        count: The number of shapes in each tuple.
        to: A shape, or a strategy for shapes, that each shape must broadcast to.

    Example:
        @given(broadcastable_shapes(2, to=(3, 4)))
        def test_add(self, pair):
            total = torch.ones(pair[0]) + torch.ones(pair[1])
            self.assertEqual(total.shape, torch.broadcast_shapes(*pair))
    """
    if not _is_size(count) or not count:
        raise UsageError(
            f"broadcastable_shapes() got {count!r} as the number of shapes. "
            "Write broadcastable_shapes(2), or broadcastable_shapes(2, to=(3, 4))."
        )
    whole = shapes() if to is None else as_strategy(to)
    return whole.flatmap(lambda shape: st.tuples(*[_broadcasting_to(shape)] * count))


@st.composite
def _broadcasting_to(draw: st.DrawFn, shape: Shape) -> Shape:
    kept = shape[draw(st.integers(0, len(shape))) :] if draw(st.booleans()) else shape
    return tuple(1 if draw(st.integers(0, 2)) == 2 else side for side in kept)


def as_strategy(shape: ShapeLike) -> st.SearchStrategy[Shape]:
    if isinstance(shape, st.SearchStrategy):
        return shape.map(_checked)
    sides = shape if isinstance(shape, tuple | list) else [shape]
    if any(isinstance(side, st.SearchStrategy) for side in sides):
        each = (side if isinstance(side, st.SearchStrategy) else st.just(side) for side in sides)
        return st.tuples(*each).map(_checked)
    return st.just(_checked(shape))


def _checked(shape: object) -> Shape:
    sides = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if not all(map(_is_size, sides)):
        raise UsageError(
            f"{shape!r} is no shape. Write (2, 3), (st.integers(1, 8), 3) or shapes(min_dims=1)."
        )
    return sides


def _is_size(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value >= 0


def _check_range(name: str, least: int, most: int | None) -> None:
    if not _is_size(least) or not (most is None or (_is_size(most) and least <= most)):
        raise UsageError(
            f"shapes() got min_{name}={least!r}, max_{name}={most!r}. "
            f"Write integers from 0 up, in order, as in min_{name}=1, max_{name}=3."
        )
