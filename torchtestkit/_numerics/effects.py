"""Records all that one call does: its outputs, what it changes, and its gradients."""

from __future__ import annotations

import contextlib
import copy
import enum
import numbers
import random
import unittest
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from .. import _devices
from .._values.copies import copy_of_tensor, copy_tensors
from .._values.foreign import array_types, python_scalar
from .._values.plain import has_arithmetic, is_wrapper
from .._values.reach import reaches_array
from .._values.walk import generator_state, leaves, require_visible, tensors_in
from .derivatives import nodes_behind
from .lending import gradients_by_backward, is_sharded, lent
from .numbers import weights_like
from .stored import dense_parts

Effects = dict[str, dict[str, Any]]
"""The values that a call leaves behind: by kind of effect, and then by the path to each."""

_WHO = "assertCompiledMatchesEager"
_PLAIN = (
    *(numbers.Number, str, bytes, bytearray, range, type(None), enum.Enum),
    *(torch.dtype, torch.device, torch.layout),
)


class Call:
    """A call that can be made several times alike, with the same inputs and random numbers.

    Each time it gets copies of its inputs. An input that cannot be copied is lent to the call, and
    is put back as it was afterwards.
    """

    def __init__(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self._function, self._args, self._kwargs = function, args, kwargs
        self._captured: list[torch.Tensor] | None = None
        """The leaves that the function uses without being given them, as the first call found."""
        self._is_differentiable = True
        self._uncopied: list[Any] = []
        self._copies()  # This finds out which inputs cannot be copied.
        self._lent = [value for value in self._uncopied if reaches_array(value)]

    def effects(self, transform: Callable[[Any], Callable[..., Any]]) -> Effects:
        """Makes the call with `transform(function)`, and returns what it did."""
        with lent(self._lent) as settle:
            function, args, kwargs, tracked = self._copies()
            with _random_state_kept():
                returned = transform(function)(*args, **kwargs)
            require_visible(returned, _WHO, "output")
            outputs, inputs = _values(returned, "output"), _inputs(function, args, kwargs)
            grads = {f"{k}.grad": leaf.grad for k, leaf in tracked.items() if leaf.grad is not None}
            results = {
                path: value
                for path, value in (outputs | inputs | grads).items()
                if isinstance(value, torch.Tensor)
                and value.requires_grad
                and (path in outputs or value.grad_fn is not None)
            }
            if self._lent:  # Backward may free these, and putting the inputs back will change them.
                outputs, grads = copy_tensors((outputs, grads))
            gradients = self._gradients(results, tracked)
            if self._lent:
                settle()
                inputs = copy_tensors(_inputs(function, args, kwargs))
        return {
            "outputs": outputs,
            "inputs and buffers after the call": inputs | grads,
            "gradients": gradients,
        }

    def _copies(self) -> tuple[Any, list[Any], dict[str, Any], dict[str, torch.Tensor]]:
        """Returns the function and the arguments for one call, and its leaves that require grad."""
        memo, tracked = self._copied_tensors()
        copies = []
        for value in (self._function, *self._args, *self._kwargs.values()):
            owner = getattr(value, "__self__", value)
            if isinstance(owner, unittest.TestCase) or any(
                owner is each for each in self._uncopied
            ):
                copies.append(value)
                continue
            try:
                copies.append(copy.deepcopy(value, memo))
            except Exception:  # As for a process group, a lock or a module under FSDP.
                require_visible(value, _WHO, "an argument", is_an_input=True)
                self._uncopied.append(owner)
                return self._copies()
        function, *rest = copies
        count = len(self._args)
        return function, rest[:count], dict(zip(self._kwargs, rest[count:], strict=True)), tracked

    def _copied_tensors(self) -> tuple[dict[int, Any], dict[str, torch.Tensor]]:
        """Returns one memo for `deepcopy`, so that inputs which share memory still do."""
        originals = [*self._uncopied, *tensors_in(self._uncopied, everything=True).values()]
        memo: dict[int, Any] = {id(each): each for each in originals}
        tracked: dict[str, torch.Tensor] = {}
        borrowed, done = set(memo), set()
        for path, value in _inputs(self._function, self._args, self._kwargs).items():
            if not isinstance(value, torch.Tensor) or id(value) in done:
                continue
            done.add(id(value))
            if id(value) in borrowed:
                tracked |= {path: value} if value.requires_grad and value.is_leaf else {}
            elif _is_plain_view(value):  # A copy would share the memory, but not know of it.
                geometry = value.shape, value.stride(), value.storage_offset()
                memo[id(value)] = copy.deepcopy(value._base, memo).as_strided(*geometry)  # type: ignore[union-attr]
            elif value.is_leaf:
                memo[id(value)] = copy_of_tensor(value, memo)
                tracked |= {path: memo[id(value)]} if value.requires_grad else {}
            else:  # It cannot be copied with its history, and may be changed in place.
                memo.setdefault(id(memo), []).append(detached := value.detach())
                tracked[path] = copy_of_tensor(detached, memo).requires_grad_()
                memo[id(value)] = tracked[path].clone()
        return memo, tracked

    def _gradients(
        self, results: dict[str, torch.Tensor], tracked: dict[str, torch.Tensor]
    ) -> dict[str, Any]:
        is_first = self._captured is None
        if self._captured is None:
            known = set(map(id, tracked.values()))
            ends = [n.variable for n in nodes_behind(results.values()) if hasattr(n, "variable")]
            self._captured = [leaf for leaf in ends if id(leaf) not in known]
        tracked = tracked | {f"captured tensor {n}": t for n, t in enumerate(self._captured)}
        if not (results and tracked and self._is_differentiable):
            return {}
        # Not ones, under which the gradient of a softmax or a norm is zero, right or wrong.
        parts: dict[str, torch.Tensor] = {}
        for path, result in results.items():
            followed = {k: y for k, y in dense_parts(path, result).items() if y.requires_grad}
            parts |= followed or {path: result}
        weights = [_weights(path, y) for path, y in parts.items()]
        outputs, inputs = list(parts.values()), list(tracked.values())
        gradients: Sequence[torch.Tensor | None]
        try:
            with _random_state_kept():
                if is_sharded(self._lent):
                    gradients = gradients_by_backward(outputs, inputs, weights)
                else:
                    gradients = torch.autograd.grad(outputs, inputs, weights, allow_unused=True)
        except RuntimeError:
            if not is_first:
                raise
            self._is_differentiable = False  # Not even eagerly, so there is nothing to compare.
            return {}
        return {
            path: torch.zeros_like(leaf) if gradient is None else gradient
            for (path, leaf), gradient in zip(tracked.items(), gradients, strict=True)
        }


def _is_plain_view(tensor: torch.Tensor) -> bool:
    """Says whether the tensor is a view that `as_strided` can make again from its base."""
    base = tensor._base
    if base is None or type(tensor) is not torch.Tensor or tensor.layout != torch.strided:
        return False
    is_special = tensor.requires_grad or base.requires_grad or tensor.is_conj() or tensor.is_neg()
    return base.dtype == tensor.dtype and not is_special


def _weights(path: str, result: torch.Tensor) -> torch.Tensor:
    generator = torch.Generator().manual_seed(random.Random(path).getrandbits(32))
    weights = weights_like(result, generator)
    # A compiled backward pass expects a gradient of its result's own class.
    is_subclass = is_wrapper(result) and has_arithmetic(result)
    return torch.zeros_like(result) + weights if is_subclass else weights


def _inputs(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the values in the arguments, and the tensors of the object that is called."""
    owner = getattr(function, "__self__", function)
    own = {k: v for k, v in _values(owner, "self").items() if isinstance(v, torch.Tensor)}
    return own | _values(args, "args") | _values(kwargs, "kwargs")


def _values(value: Any, name: str) -> dict[str, Any]:
    """Returns the leaves that two calls can agree on, by path. A lock or a function is none."""
    found = {}
    for path, leaf in leaves(value, name, everything=True):
        items = leaf if isinstance(leaf, set | frozenset) else [python_scalar(leaf)]
        if isinstance(leaf, torch.Generator):
            found[path] = generator_state(leaf)
        elif isinstance(leaf, array_types()) or all(isinstance(item, _PLAIN) for item in items):
            found[path] = leaf
    return found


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
