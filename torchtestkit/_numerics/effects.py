"""All that one call does: its outputs, what it changes, and its gradients."""

from __future__ import annotations

import contextlib
import copy
import inspect
import random
import unittest
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from .. import _devices
from .numbers import weights_like

Effects = dict[str, dict[str, Any]]
"""By kind, and then by the path to each value."""

_PLAIN = (bool, int, float, complex, str, type(None), torch.dtype, torch.device)


class Call:
    """Can be made several times alike: on copies of its inputs, with the same random numbers."""

    def __init__(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self._function, self._args, self._kwargs = function, args, kwargs
        self._captured: list[torch.Tensor] | None = None
        """The leaves that the function uses without being given them, as the first call found."""
        self._is_differentiable = True

    def effects(self, transform: Callable[[Any], Callable[..., Any]]) -> Effects:
        function, args, kwargs, leaves = self._copies()
        with _random_state_kept():
            returned = transform(function)(*args, **kwargs)
        outputs, inputs = dict(_values(returned, "output")), _inputs(function, args, kwargs)
        inputs |= {
            f"{path}.grad": leaf.grad for path, leaf in leaves.items() if leaf.grad is not None
        }
        results = {
            path: value
            for path, value in (outputs | inputs).items()
            if isinstance(value, torch.Tensor)
            and value.requires_grad
            and (path in outputs or value.grad_fn is not None)
        }
        return {
            "outputs": outputs,
            "inputs and buffers after the call": inputs,
            "gradients": self._gradients(results, leaves),
        }

    def _copies(self) -> tuple[Any, list[Any], dict[str, Any], dict[str, torch.Tensor]]:
        """One memo for all, so that inputs which share memory still do."""
        memo: dict[int, Any] = {}
        leaves, kept_alive = {}, []
        for path, value in _inputs(self._function, self._args, self._kwargs).items():
            if not isinstance(value, torch.Tensor) or id(value) in memo:
                continue
            if _is_plain_view(value):  # A copy would share the memory, but not know of it.
                geometry = value.shape, value.stride(), value.storage_offset()
                memo[id(value)] = copy.deepcopy(value._base, memo).as_strided(*geometry)  # type: ignore[union-attr]
            elif value.requires_grad:
                kept_alive.append(value if value.is_leaf else value.detach())
                leaves[path] = copy.deepcopy(kept_alive[-1], memo).requires_grad_()
                if not value.is_leaf:  # It cannot be copied, and may be changed in place.
                    memo[id(value)] = leaves[path].clone()

        def copied(value: Any) -> Any:
            if isinstance(getattr(value, "__self__", value), unittest.TestCase):
                return value
            try:
                return copy.deepcopy(value, memo)
            except TypeError:
                if any(isinstance(inner, torch.Tensor) for _, inner in _values(value, "")):
                    raise
                return value  # Such as a process group.

        kwargs = {name: copied(value) for name, value in self._kwargs.items()}
        return copied(self._function), list(map(copied, self._args)), kwargs, leaves

    def _gradients(
        self, results: dict[str, torch.Tensor], leaves: dict[str, torch.Tensor]
    ) -> dict[str, Any]:
        is_first = self._captured is None
        if self._captured is None:
            known = set(map(id, leaves.values()))
            self._captured = [t for t in _leaves_behind(results.values()) if id(t) not in known]
        leaves = leaves | {f"captured tensor {n}": t for n, t in enumerate(self._captured)}
        if not (results and leaves and self._is_differentiable):
            return {}
        # Not ones, under which the gradient of a softmax or a norm is zero, right or wrong.
        weights = [_weights(path, result) for path, result in results.items()]
        try:
            with _random_state_kept():
                gradients = torch.autograd.grad(
                    list(results.values()), list(leaves.values()), weights, materialize_grads=True
                )
        except RuntimeError:
            if not is_first:
                raise
            self._is_differentiable = False  # Not even eagerly, so there is nothing to compare.
            return {}
        return dict(zip(leaves, gradients, strict=True))


def _is_plain_view(tensor: torch.Tensor) -> bool:
    base = tensor._base
    if base is None or type(tensor) is not torch.Tensor or tensor.layout != torch.strided:
        return False
    is_special = tensor.requires_grad or base.requires_grad or tensor.is_conj() or tensor.is_neg()
    return base.dtype == tensor.dtype and not is_special


def _weights(path: str, result: torch.Tensor) -> torch.Tensor:
    return weights_like(result, torch.Generator().manual_seed(random.Random(path).getrandbits(32)))


def _inputs(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    owner = getattr(function, "__self__", function)
    found = dict(_values(owner, "self")) if isinstance(owner, torch.nn.Module) else {}
    return found | dict(_values(args, "args")) | dict(_values(kwargs, "kwargs"))


def _values(value: Any, path: str, inside: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """The tensors and plain values in any object, each with the path to it."""
    if isinstance(value, (torch.Tensor, *_PLAIN)) or hasattr(value, "__array_interface__"):
        yield path, value
        return
    if id(value) in inside or inspect.ismodule(value) or isinstance(value, unittest.TestCase):
        return
    members: dict[str, Any]
    if isinstance(value, torch.nn.Module):
        members = {f".{k}": v for k, v in (*value.named_parameters(), *value.named_buffers())}
        for name, module in value.named_modules(prefix="."):
            kept = {k: v for k, v in vars(module).items() if isinstance(v, torch.Tensor)}
            members |= {f"{name}.{k}".replace("..", "."): v for k, v in kept.items()}
    elif isinstance(value, Mapping):
        members = {f"[{key!r}]": member for key, member in value.items()}
    elif isinstance(value, list | tuple):
        members = {f"[{index}]": member for index, member in enumerate(value)}
    else:
        names = [] if callable(value) else _attributes(value)
        members = {f".{name}": getattr(value, name, None) for name in names}
    for step, member in members.items():
        yield from _values(member, path + step, (*inside, id(value)))


def _attributes(value: object) -> list[str]:
    return [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]


def _leaves_behind(results: Any) -> Iterator[torch.Tensor]:
    pending, seen = [result.grad_fn for result in results], {None}
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable


@contextlib.contextmanager
def _random_state_kept() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        for device in _devices.present_accelerators():
            if device.is_initialized():
                module = torch.get_device_module(device.type)
                stack.callback(module.set_rng_state, module.get_rng_state())
        yield
