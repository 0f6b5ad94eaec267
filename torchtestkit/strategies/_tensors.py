"""Draws tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import torch
from hypothesis import strategies as st

from .._base.errors import UsageError
from .._numerics.layouts import lay_out
from .._values.compare.options import is_inexact
from ._dtypes import checked_device, checked_dtype
from ._elements import Limits, as_tensor, element_sources
from ._layouts import LAYOUTS, checked_layouts, fits, placements, shapes_for
from ._printing import print_as_code
from ._shapes import Shape, ShapeLike, as_strategy

T = TypeVar("T")

_MOST_DRAWN = 64  # hypothesis is slow to draw a number, and has room for only so many.

# Older releases of torch cannot index float8 or the wider unsigned integers.
_SAME_SIZE = {
    dtype.itemsize: dtype for dtype in (torch.int8, torch.int16, torch.int32, torch.int64)
}


def tensors(
    dtype: torch.dtype | st.SearchStrategy[torch.dtype] = torch.float32,
    shape: ShapeLike | None = None,
    *,
    device: str | torch.device | st.SearchStrategy[str | torch.device] = "cpu",
    layout: str | Iterable[str] = LAYOUTS,
    requires_grad: bool | st.SearchStrategy[bool] = False,
    elements: st.SearchStrategy[Any] | None = None,
    min_value: float | None = None,
    max_value: float | None = None,
    allow_nan: bool | None = None,
    allow_infinity: bool | None = None,
) -> st.SearchStrategy[torch.Tensor]:
    """Returns a strategy for tensors in every layout, with extreme values among ordinary values.

    The tensors shrink to small contiguous tensors of zeros. A tensor that makes a test fail is
    printed as code.

    Args:
        dtype: A dtype, or a strategy for dtypes.
        shape: A shape, whose sides may be strategies, or a strategy for shapes. By default the
            shape is drawn too.
        device: A device, or a strategy for devices.
        layout: One name from `LAYOUTS`, or several to draw from.
        requires_grad: A boolean, or a strategy for booleans. Only floating and complex tensors
            can require gradients.
        elements: A strategy for the values. It cannot be combined with the four limits below.
        min_value: The least value.
        max_value: The greatest value.
        allow_nan: Whether NaN is drawn. By default it is, unless a bound is given.
        allow_infinity: Whether infinities are drawn. By default they are, on a side with no bound.

    Example:
        @given(tensors(torch.float32, (2, 3), min_value=-1, max_value=1))
        def test_abs(self, x):
            self.assertTrue((x.abs() <= 1).all())
    """
    layouts = checked_layouts(layout)
    limits = Limits(min_value, max_value, allow_nan, allow_infinity)
    _check_elements(elements, limits)
    if isinstance(dtype, st.SearchStrategy):
        dtype = dtype.filter(_has_gradients) if requires_grad is True else dtype
    else:
        element_sources(checked_dtype(dtype), limits)  # An empty range is an error of this call.
        if requires_grad is True and not is_inexact(dtype):
            raise UsageError(
                f"tensors() got requires_grad=True, but {dtype} has no gradients. "
                "Write requires_grad=dtype.is_floating_point."
            )
    return _tensors(
        _drawn(dtype, checked_dtype),
        _fitting_shapes(shape, layouts),
        _drawn(device, checked_device),
        layouts,
        _drawn(requires_grad, _checked_flag),
        limits if elements is None else elements,
    )


@st.composite
def _tensors(
    draw: st.DrawFn,
    dtypes: st.SearchStrategy[torch.dtype],
    shapes: st.SearchStrategy[Shape],
    devices: st.SearchStrategy[torch.device],
    layouts: Sequence[str],
    requires_grad: st.SearchStrategy[bool],
    elements: Limits | st.SearchStrategy[Any],
) -> torch.Tensor:
    dtype, shape = draw(dtypes), draw(shapes)
    placement = draw(placements(layouts, shape))
    if isinstance(elements, Limits):
        elements = draw(st.sampled_from(element_sources(dtype, elements)))
    numbers = draw(st.lists(elements, min_size=1, max_size=_MOST_DRAWN))
    values = _spread(as_tensor(numbers, dtype), placement.stored)
    tensor = lay_out(values, placement.strides, placement.offset, draw(devices))
    if placement.stored != shape:
        tensor = tensor.expand(shape).detach()
    return print_as_code(tensor.requires_grad_(draw(requires_grad) and is_inexact(dtype)))


def _spread(numbers: torch.Tensor, shape: Shape) -> torch.Tensor:
    """Fills `shape` with `numbers` in order, then at random: a period could hide a wrong stride."""
    size, generator = math.prod(shape), torch.Generator().manual_seed(0)
    again = torch.randint(len(numbers), (size,), generator=generator, device="cpu")
    places = torch.cat([torch.arange(len(numbers), device="cpu"), again])[:size]
    bits = numbers.view(_SAME_SIZE.get(numbers.itemsize, numbers.dtype))
    return bits[places].view(numbers.dtype).reshape(shape)


def _drawn(given: object, check: Callable[[Any], T]) -> st.SearchStrategy[T]:
    return given.map(check) if isinstance(given, st.SearchStrategy) else st.just(check(given))


def _fitting_shapes(shape: ShapeLike | None, layouts: Sequence[str]) -> st.SearchStrategy[Shape]:
    def is_fitting(shape: Shape) -> bool:
        return any(fits(layout, shape) for layout in layouts)

    drawn = shapes_for(layouts) if shape is None else as_strategy(shape)
    sides: Any = shape if isinstance(shape, tuple | list) else [shape]
    if all(isinstance(side, int) for side in sides) and not is_fitting(tuple(sides)):
        raise UsageError(
            f"tensors() got shape={tuple(sides)}, which cannot be {' or '.join(layouts)}. "
            'Give a shape that can, or add "contiguous" to layout=.'
        )
    return drawn if "contiguous" in layouts else drawn.filter(is_fitting)


def _has_gradients(dtype: object) -> bool:
    return is_inexact(checked_dtype(dtype))


def _checked_flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"tensors() got requires_grad={value!r}. Write True or st.booleans().")
    return value


def _check_elements(elements: object, limits: Limits) -> None:
    if elements is not None and not isinstance(elements, st.SearchStrategy):
        raise UsageError(
            f"tensors() got elements={elements!r}, which is no strategy. "
            "Write elements=st.sampled_from([0, 1]), or min_value=0, max_value=1."
        )
    if elements is not None and limits != Limits():
        raise UsageError(
            "tensors() got elements= together with a limit on the values, which it would ignore. "
            "Put the limit in the strategy, as in elements=st.floats(0, 1)."
        )
