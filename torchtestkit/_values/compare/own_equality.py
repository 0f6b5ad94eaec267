"""Asks a type's own `__eq__`, or the function that a test registered for it, for a verdict."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import torch

from ..foreign import array_types, python_scalar
from ..parts import is_from_the_standard_library


def has_own_eq(cls: type) -> bool:
    """Says whether the author of the class wrote an `__eq__`.

    Those of the standard library's containers, and those that `dataclass` or attrs generate, only
    compare the parts. The walk does that too, and knows tolerances.
    """
    owner = next(base for base in cls.__mro__ if "__eq__" in vars(base))
    if is_from_the_standard_library(owner) or any(owner in a.__mro__ for a in array_types()):
        return False
    code = getattr(vars(owner)["__eq__"], "__code__", None)
    if code is None or not (dataclasses.is_dataclass(owner) or hasattr(owner, "__attrs_attrs__")):
        return True
    is_in_a_class = getattr(code, "co_qualname", "").endswith(f"{owner.__name__}.__eq__")
    return is_in_a_class or not code.co_filename.startswith("<")


def ask_eq(actual: Any, expected: Any) -> bool | None:
    """Returns the verdict of either side's own `__eq__`, or `None` if neither can give one.

    A method gives none if it raises, as `a.x == b.x and ...` does on tensors, or returns a tensor.
    """
    for one, other in ((actual, expected), (expected, actual)):
        cls: Any = type(one)
        if has_own_eq(cls):
            try:
                answer = python_scalar(cls.__eq__(one, other))
            except AssertionError:
                return False
            except Exception:
                continue
            if isinstance(answer, bool):
                return answer
            # `(a.x == b.x).all()` is a verdict, but a tensor's own `==` is elementwise.
            is_reduced = isinstance(answer, torch.Tensor) and answer.dim() == 0
            if is_reduced and not isinstance(one, torch.Tensor):
                return bool(answer)
    return None


def ask_function(
    function: Callable[..., object], actual: Any, expected: Any, failure: type[BaseException]
) -> str | bool | None:
    """Calls a function from `addTypeEqualityFunc`.

    Returns `True` if it passes, its message if it fails, and `None` if it cannot compare tensors.
    """
    try:
        function(actual, expected, msg=None)
    except (failure, AssertionError) as error:
        return str(error) or f"the equality function for {type(actual).__name__} failed"
    except (RuntimeError, ValueError) as error:
        if "is ambiguous" not in str(error):  # That is how torch and numpy refuse `bool(x == y)`.
            raise
        return None
    return True
