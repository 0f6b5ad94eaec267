"""Asks torch's dispatcher about operators, and registers sim's kernels with it."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch.library import Library

from .._devices.untraced import untraced as untraced
from .._devices.untraced import untraced_itself as untraced_itself

Kernel = Callable[..., Any]
Operator = Any
"""An operator is one overload, such as `torch.ops.aten.add.Tensor`."""

KEY = "PrivateUse1"
AUTOGRAD_KEY = "AutogradPrivateUse1"
AUTOCAST_KEY = "AutocastPrivateUse1"

_C: Any = torch._C
has_kernel: Callable[[str, str], bool] = _C._dispatch_has_kernel_for_dispatch_key
can_run: Callable[[str, str], bool] = _C._dispatch_has_computed_kernel_for_dispatch_key
"""Unlike `has_kernel`, this function counts a kernel that was written for all devices."""


def keys(name: str) -> Any:
    return _C.DispatchKeySet(getattr(_C.DispatchKey, name))


def without(name: str) -> Callable[[], Any]:
    """Makes context managers that turn a dispatch key off."""
    return functools.partial(_C._ExcludeDispatchKeyGuard, keys(name))


is_any_autocast_on: Callable[[], bool] = _C._is_any_autocast_enabled
without_autocast = without("AutocastCPU")
without_function_modes = _C.DisableTorchFunction


def operator_names(namespace: str) -> list[str]:
    """Returns the qualified names of a namespace's operators, such as `aten::add.Tensor`."""
    return [name for name in _C._dispatch_get_all_op_names() if name.startswith(f"{namespace}::")]


@functools.cache
def operator(name: str) -> Operator:
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")


def cpu_kernel(name: str) -> Kernel:
    """Returns an operator's CPU kernel, which takes tensors of any device and bypasses modes."""
    return functools.partial(operator(name)._handle.redispatch_boxed, keys("CPU"))


def registered_kernel(name: str, key: str) -> Kernel:
    """Returns the kernel that is under `key` now, even after another has replaced it.

    Its first argument is a set of dispatch keys.
    """
    return torch.library.get_kernel(name, key).call_boxed


def is_written_in_python(name: str, key: str) -> bool:
    return f"{name.replace('::', '/')}/{key}" in torch.library._impls


def places_that_refuse_numbers(operator: Operator) -> list[int]:
    """Returns the positions of the arguments that must be tensors and not numbers.

    Arithmetic, such as `mul`, takes a number in place of any tensor.
    """
    if operator.namespace == "aten" and _C._should_allow_numbers_as_tensors(
        operator.overloadpacket.__name__
    ):
        return []
    arguments = enumerate(operator._schema.arguments)
    return [place for place, a in arguments if str(a.type) == "Tensor" and not a.kwarg_only]


@functools.cache
def _library(namespace: str) -> Library:
    """Returns a library that is cached for good, as kernels last only as long as their library."""
    return Library(namespace, "IMPL")


def implement(name: str, kernel: Kernel, key: str = KEY, *, with_keyset: bool = False) -> None:
    namespace = name.partition("::")[0]
    _library(namespace).impl(name, kernel, key, with_keyset=with_keyset)


def implement_the_rest(kernel: Kernel, key: str) -> None:
    """Registers `kernel` for all operators, even later ones, that have no kernel under `key`.

    The kernel gets the operator as its first argument.
    """
    _library("_").fallback(kernel, key)


@contextmanager
def overriding() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        yield


def removable(kernels: Mapping[str, Kernel], under: tuple[str, ...]) -> Callable[[], None]:
    """Registers `kernels`, and returns the function that removes them."""
    library = Library("aten", "IMPL")
    for name, kernel in kernels.items():
        for key in under:
            library.impl(name, kernel, key)
    return library._destroy


def generic_kernel(name: str) -> Kernel:
    """Returns the kernel that was written for all devices. It releases the GIL, so it may block."""
    return functools.partial(operator(name)._op_dk, _C.DispatchKey.CompositeExplicitAutograd)


def decompose(operator: Operator, /, *args: Any, **kwargs: Any) -> Any:
    """Calls the C++ kernel that is made of other operators, and never a Python replacement."""
    return operator._op_dk(_C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
