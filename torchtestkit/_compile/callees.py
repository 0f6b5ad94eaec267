"""Decides from the real callee and arguments how one of a test's calls is to run."""

from __future__ import annotations

import builtins
import collections
import enum
import functools
import inspect
import itertools
import operator
from collections.abc import Iterable, Mapping
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, MethodType, ModuleType
from typing import Any

import torch

from . import dynamo, helpers, mocks, operations, origins, recode
from .origins import Origin

_OPERATOR_MODULES = (
    *("torch._C._fft", "torch._C._linalg", "torch._C._nn", "torch._C._special"),
    *("torch.functional", "torch.nn.functional", "torch.signal.windows.windows"),
)
_TRANSFORM_MODULES = ("torch._functorch.apis", "torch._functorch.eager_transforms")
_COMPUTING_MODULES = (
    "torch._higher_order_ops",
    *("torch.masked", "torch.nn.attention.flex_attention"),
    *("torch.nn.utils.clip_grad", "torch.nn.utils.rnn"),
)
_COMPUTING_FUNCTIONS = (
    *("checkpoint", "checkpoint_sequential", "functional_call"),
    *("all_gather_into_tensor", "all_reduce", "all_to_all_single", "reduce_scatter_tensor"),
)
_ARITHMETIC = {
    getattr(operator, name)
    for names in (
        "abs add and_ eq floordiv ge getitem gt invert le lshift lt matmul mod mul ne neg or_ pos",
        "pow rshift setitem sub truediv xor iadd iand ifloordiv ilshift imatmul imod imul ior",
        "ipow irshift isub itruediv ixor",
    )
    for name in names.split()
} | {builtins.abs, builtins.pow}
_DEEPEST = 3
"""How many containers and objects deep an argument is searched for tensors."""


class Kind(enum.Enum):
    SCAFFOLDING = enum.auto()
    """It runs as it is."""
    HELPER = enum.auto()
    """Its own Python runs as written, and what it calls is compiled."""
    COMPUTATION = enum.auto()
    """It is compiled whole."""


def is_an_operator(callee: object) -> bool:
    """Whether `callee` is one of Python's operators as a function, such as `operator.add`."""
    return type(callee) is BuiltinFunctionType and callee in _ARITHMETIC


def is_an_operation(callee: Any) -> bool:
    """Whether `callee` is one of torch's functions or tensor methods that computes."""
    if type(callee) not in (BuiltinFunctionType, MethodDescriptorType):
        layers = recode.layers(callee) if type(callee) in (FunctionType, MethodType) else []
        if not layers or users_layers(callee) or dynamo.is_compiled_or_disabled(callee):
            return False
    owner = getattr(callee, "__self__", getattr(callee, "__objclass__", None))
    name, module = callee.__name__, getattr(callee, "__module__", None)
    is_torchs = module in ("torch", "torch._tensor") or owner is torch._C.TensorBase
    is_torchs |= isinstance(owner, torch.Tensor)
    is_one = module in _OPERATOR_MODULES or (is_torchs and operations.gives_tensors(name))
    return is_one and operations.computes(name)


def kind_of(
    callee: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], reader: helpers.Reader
) -> Kind:
    """Returns how `callee(*args, **kwargs)` is to run. `reader` knows the test's helpers."""
    if is_optimizer_step(callee) and not dynamo.is_compiled(callee):
        return Kind.COMPUTATION
    if mocks.is_mock(callee) or inspect.isclass(callee) or dynamo.is_compiled_or_disabled(callee):
        return Kind.SCAFFOLDING
    if isinstance(callee, torch.nn.Module) or dynamo.is_registered_operator(callee):
        return Kind.COMPUTATION
    if type(callee) is functools.partial:
        if is_an_operation(callee.func):
            return Kind.COMPUTATION
        return kind_of(callee.func, (*callee.args, *args), {**callee.keywords, **kwargs}, reader)
    if helpers.caches_tensors(callee):
        return Kind.HELPER
    given = [*args, *kwargs.values()]
    if callee is sum and args:
        return _computation_if(type(args[0]) in (list, tuple) and holds_tensors(args, depth=1))
    if type(callee) is BuiltinFunctionType and _is_of_an_autograd_function(callee):
        return _of_torchs(callee, given)  # From torch 2.14, `apply` is native.
    if not (layers := _layers(callee)):
        return Kind.SCAFFOLDING
    if layers[0].__globals__.get("__name__") in _TRANSFORM_MODULES:
        # `vmap(model)` only makes a function, and no graph can return the one that `vjp` makes.
        has_tensors = holds_tensors(value for value in given if not callable(value))
        return _computation_if(has_tensors and layers[0].__name__ not in ("vjp", "linearize"))
    origin = origins.of_file(layers[-1].__code__.co_filename)
    if origin is Origin.USER:
        owner = callee if not inspect.isroutine(callee) else getattr(callee, "__self__", None)
        return _of_users(layers[-1], owner, given, reader)
    return _of_torchs(callee, given) if origin is Origin.TORCH else Kind.SCAFFOLDING


def users_layers(callee: Any) -> list[FunctionType]:
    """Returns the user's own functions among those that a call to `callee` goes through."""
    layers = _layers(callee)
    return [each for each in layers if origins.of_file(each.__code__.co_filename) is Origin.USER]


def layers_of_helper(callee: Any) -> list[FunctionType]:
    """Returns the functions to rewrite for a helper: the user's own, or else torch's innermost."""
    return users_layers(callee) or _layers(callee)[-1:]


def _layers(callee: Any) -> list[FunctionType]:
    if type(callee) is functools.partial:
        return _layers(callee.func)
    return recode.layers(callee) or recode.layers(inspect.getattr_static(callee, "__call__", None))


def is_optimizer_step(callee: object) -> bool:
    """Whether `callee` is `optimizer.step`, perhaps in the wrapper that a scheduler puts on it."""
    if type(callee) is MethodType:
        return isinstance(callee.__self__, torch.optim.Optimizer) and callee.__name__ == "step"
    return type(callee) is FunctionType and "_wrapped_by_lr_sched" in vars(callee)


def applies_its_first_argument(callee: object) -> bool:
    """Whether `callee` is scaffolding, such as `map`, that calls a function for the test."""
    if type(callee) is MethodType:
        return getattr(callee, "__name__", "") == "compare_with_numpy"
    return any(callee is known for known in (map, functools.reduce, itertools.starmap))


def _is_of_an_autograd_function(method: object) -> bool:
    owner = getattr(method, "__self__", None)
    return inspect.isclass(owner) and issubclass(owner, torch.autograd.Function)


def _of_torchs(callee: Any, given: list[Any]) -> Kind:
    owner = getattr(callee, "__self__", None)
    name, module = getattr(callee, "__name__", ""), str(getattr(callee, "__module__", ""))
    if _is_of_an_autograd_function(callee):
        return _computation_if(name == "apply")
    if isinstance(owner, torch.nn.Module):
        return _computation_if(name in ("forward", "_wrapped_call_impl"))
    if module.startswith("torch.distributions"):
        return Kind.HELPER  # Dynamo gives up at the checks of their arguments, which must stay on.
    if module.startswith(_COMPUTING_MODULES) or name in _COMPUTING_FUNCTIONS:
        return _computation_if(module.startswith("torch") and holds_tensors([owner, *given]))
    return Kind.SCAFFOLDING


def _of_users(
    function: FunctionType, owner: object, given: list[Any], reader: helpers.Reader
) -> Kind:
    if function.__name__ in ("__init__", "__copy__", "__deepcopy__"):
        return Kind.SCAFFOLDING
    if reader.is_helper(function, owner):
        return Kind.HELPER
    if any(isinstance(value, torch.nn.Module) for value in given) and helpers.loops(function):
        return Kind.HELPER  # Dynamo would unroll the loop, or give it up at the first `item()`.
    if holds_tensors(given) or isinstance(owner, torch.nn.Module | torch.Tensor):
        return Kind.COMPUTATION
    if reader.is_test_code(function):
        # With no tensor to work on it most likely makes inputs, but it may compute too.
        closes_over_some = holds_tensors(helpers.closed_over(function), depth=1)
        return Kind.COMPUTATION if closes_over_some else Kind.HELPER
    held = [owner, *helpers.closed_over(function)]
    return _computation_if(holds_tensors(held) or helpers.makes_tensors(function))


def _computation_if(is_one: bool) -> Kind:
    return Kind.COMPUTATION if is_one else Kind.SCAFFOLDING


def holds_tensors(values: Iterable[Any], depth: int = _DEEPEST) -> bool:
    """Whether any of `values` is a tensor or a module, or a container or an object with one."""
    return any(
        issubclass(type(value), torch.Tensor | torch.nn.Module)
        or (depth > 0 and holds_tensors(_contents(value), depth - 1))
        for value in values
    )


def _contents(value: Any) -> Iterable[Any]:
    kind = type(value)
    if issubclass(kind, dict):
        return list(dict.values(value))
    if issubclass(kind, list | tuple | collections.deque):
        return list(value)
    if issubclass(kind, type | ModuleType) or mocks.is_mock(value) or not kind.__dictoffset__:
        return ()
    return list(vars(value).values())
