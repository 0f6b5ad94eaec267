"""Runs `torch.library.opcheck` on the registered operators that a function calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..._numerics.derivatives import Tensors
from ..._numerics.layouts import moved_to
from ..._numerics.numbers import holds_nan
from ..._values.compare.mismatch import Mismatch
from ..._values.compare.options import DEFAULT_BOUNDS, Bounds
from ..._values.copies import copy_tensors
from ..._values.walk import tensors_in
from ..results import inexact_of
from ..rules import Findings, headed
from .trial import Trial

# What `torch.ops` holds: an operator with all its overloads, and one of them.
_REGISTERED = (type(torch.ops.aten.add), type(torch.ops.aten.add.Tensor))
_WITHOUT_TRACING = ("test_schema", "test_faketensor")


class _Recorder(TorchFunctionMode):
    """Notes each registered operator that is called, with the arguments that reach it."""

    def __init__(self, op: Callable[..., Any]) -> None:
        super().__init__()
        self._op = op
        self.calls: list[tuple[Any, tuple[Any, ...], dict[str, Any]]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = args, kwargs or {}
        if isinstance(func, _REGISTERED) and (
            func is self._op or not str(func).startswith("aten.")
        ):
            copies = copy_tensors(given)
            originals = tensors_in(given)
            for path, tensor in tensors_in(copies).items():
                # Inside an `autograd.Function`, the operator needs no derivative of its own.
                is_tracked = originals[path].requires_grad and torch.is_grad_enabled()
                tensor.requires_grad_(is_tracked)
            self.calls.append((func, *copies))
        return func(*given[0], **given[1])


def opcheck(trial: Trial, dtype: torch.dtype) -> Findings:
    """Returns the checks that fail, or `None` if the function calls no registered operator."""
    # opcheck takes ten times a sample's memory. If a part of a large sample passes, the whole
    # gets only the check of the fake kernel, whose answer depends on the size.
    if (part := trial.first_part()) is not None and _passes(part, dtype):
        return _on_each_call(trial, trial.tracked_inputs, test_utils="test_faketensor")
    return _in_each_layout(trial, dtype)


def _passes(part: Trial, dtype: torch.dtype) -> bool:
    try:
        return _in_each_layout(part, dtype) == []
    except Exception:  # The operator may take only some sizes.
        return False


def _in_each_layout(trial: Trial, dtype: torch.dtype) -> Findings:
    bounds: Bounds | tuple[None, None] = (None, None)
    if trial.options.override and dtype in DEFAULT_BOUNDS:
        bounds = trial.options.bounds(dtype)
    if (found := _on_each_call(trial, trial.tracked_inputs, atol=bounds[0], rtol=bounds[1])) != []:
        return found
    # A fake kernel's strides may be right for one layout alone.
    for layout in ("transposed", "sliced", "channels_last"):
        if moved := moved_to(tensors_in(trial.op.sample), layout):
            failed = _on_each_call(trial, moved.copy, test_utils=_WITHOUT_TRACING)
            found += headed(f"with inputs that are {layout}", failed)
    return found


def _on_each_call(trial: Trial, inputs: Callable[[], Tensors], **options: Any) -> Findings:
    """Calls the function with these inputs, and checks each registered operator that it reaches."""
    given = inputs()
    with _Recorder(trial.op.function) as recorder:
        result = trial.op.result(given)
    # opcheck takes two NaNs for a difference. `test_same_when_compiled` compares such values.
    has_nan = any(map(holds_nan, inexact_of(result).values()))
    del given, result
    found = []
    for op, args, kwargs in recorder.calls:
        found += _failed_checks(op, args, kwargs, has_nan, **options)
    return found if recorder.calls else None


def _failed_checks(
    op: Any, args: Any, kwargs: Any, has_nan: bool, **options: Any
) -> list[Mismatch]:
    results = torch.library.opcheck(op, args, kwargs, raise_exception=False, **options)
    return [
        Mismatch(f"{op}, opcheck's {name}", f"{type(result).__name__}: {result}")
        for name, result in results.items()
        if result != "SUCCESS"
        and not (_is_for_other_devices(result) or (has_nan and _is_about_values(result)))
    ]


def _is_about_values(result: object) -> bool:
    return isinstance(result, AssertionError) and "are different in eager-mode" in str(result)


def _is_for_other_devices(result: object) -> bool:
    """torch can check the autograd registration on a few device types only."""
    return isinstance(result, NotImplementedError) and "NYI devices" in str(result)
