"""Answers the questions that a rewritten test asks before each of its calls and operators.

Most answers are the call itself, for the test to make. A computation goes to the compiler. A tensor
operation whose result only feeds another is held back, so that the two are compiled as one graph;
before anything else runs, what is held back is computed, and so Python's order holds.
"""

from __future__ import annotations

import operator
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import EllipsisType, NoneType
from typing import Any

import torch

from . import callees, dynamo, helpers, limits, operations, pause, recode, targets
from .callees import Kind
from .compiler import Compiler
from .expressions import Call, Site, choose, is_waiting
from .rewrite import CHECKING, OPERAND

Answer = Callable[[], Any]

_NUMBERS = (bool, int, float, complex)
_CONSTANTS = (*_NUMBERS, str, NoneType, EllipsisType, range, torch.dtype, torch.device)
_CONSTANTS += (torch.layout, torch.memory_format, torch.Size)  # type: ignore[assignment]
_OPERATORS: dict[str, Any] = vars(operator) | {"attribute": getattr, "choose": choose}


@dataclass(frozen=True)
class _Method:
    """A method of a result that is still held back."""

    owner: Call
    name: str


class _Key:
    """Gives back what stands between its brackets, slices included."""

    def __getitem__(self, key: object) -> object:
        return key


class Dispatcher(threading.local):
    """What rewritten code asks. In other threads, and after the test, nothing is compiled."""

    key = _Key()

    def __init__(self) -> None:
        self._compiler: Compiler | None = None
        self._reader = helpers.Reader(())
        self._held: list[weakref.ref[Call]] = []
        """The references are weak, to forget a call whose expression an exception has abandoned."""

    @contextmanager
    def compiling(self, compiler: Compiler, reader: helpers.Reader) -> Iterator[None]:
        """Sends this thread's computations to `compiler`."""
        outer = self._compiler, self._reader
        self._compiler, self._reader = compiler, reader
        try:
            yield
        finally:
            self._compiler, self._reader = outer

    def call(self, flags: int, callee: Any, /, *args: Any, **kwargs: Any) -> Answer:
        """Answers for `callee(*args, **kwargs)`."""
        if not self._is_on():
            return _as_it_is(callee, args, kwargs)
        return self._call(_caller(), flags, callee, args, kwargs)

    def operate(self, flags: int, name: str, *operands: Any) -> Answer:
        """Answers for the operator that `name` has in Python's `operator` module."""
        has_tensors = any(_is_tensor(x) or type(x) is Call for x in operands)
        if (has_tensors or self._held) and self._is_on():
            return self._operate(_caller(), flags, _OPERATORS[name], operands)
        return partial(_OPERATORS[name], *operands)

    def method(self, owner: Any, name: str) -> Any:
        """Answers for `owner.name`, where that is about to be called."""
        if is_waiting(owner) and operations.computes(name):
            return _Method(owner, name)
        return getattr(self._value(owner), name)

    def target(self, container: Any) -> Any:
        """Answers for the `container` of `container[key] = value`."""
        if not _is_tensor(container):
            return container
        return targets.Assigned(container, partial(self._apply, _caller()))

    def updated(self, owner: Any) -> Any:
        """Answers for the `owner` of `owner[key] += value` or `owner.name += value`."""
        return targets.Updated(owner, partial(self._apply, _caller()))

    def _is_on(self) -> bool:
        return not (self._compiler is None or pause.is_paused() or dynamo.is_intercepting())

    def _call(
        self, site: Site, flags: int, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Answer:
        if type(callee) is _Method:
            call = Call(site, callee.name, (callee.owner, *args), kwargs)
            return self._operation(flags, callee.name, call)
        if flags & OPERAND and dynamo.asks_if_compiling(callee):
            return self._hold(Call(site, callee, args, kwargs, computes=False))
        if callees.is_an_operator(callee) and args and not kwargs:
            return self._operate(site, flags, callee, args)
        if callees.is_an_operation(callee):
            name, owner = callee.__name__, getattr(callee, "__self__", None)
            if _is_tensor(owner) and getattr(owner, name) == callee:
                callee, args = name, (owner, *args)
            return self._operation(flags, name, Call(site, callee, args, kwargs))
        self._compute_held()
        args, kwargs = self._values(args, kwargs)
        kind = callees.kind_of(callee, args, kwargs, self._reader)
        if kind is Kind.COMPUTATION:
            return partial(self._compute, Call(site, callee, args, kwargs, is_inline=False))
        if kind is Kind.HELPER:
            return partial(self._help, callee, *args, **kwargs)
        if args and callees.applies_its_first_argument(callee):
            args = (partial(self._apply, site, args[0]), *args[1:])
        if limits.opens_a_subtest(callee) and self._compiler is not None:
            return partial(self._compiler.limits.named_inside, partial(callee, *args, **kwargs))
        return _as_it_is(callee, args, kwargs)

    def _apply(self, site: Site, callee: Any, /, *args: Any) -> Any:
        """Makes a call on behalf of the test, as if it stood at `site`."""
        return self._call(site, 0, callee, args, {})() if self._is_on() else callee(*args)

    def _operate(self, site: Site, flags: int, function: Any, operands: tuple[Any, ...]) -> Answer:
        call = Call(site, function, operands, {})
        if _is_a_tensor_operator(function, operands):
            return self._operation(flags, function.__name__, call)
        if any(map(is_waiting, operands)) and all(map(_is_a_number, operands)):
            call.computes = False
            return self._hold(call) if flags & OPERAND else partial(self._compute, call)
        if not all(map(_is_constant, operands)):  # Else it can neither see nor change a tensor.
            self._compute_held()
        return partial(function, *map(self._value, operands))

    def _operation(self, flags: int, name: str, call: Call) -> Answer:
        operands = (*call.args, *call.kwargs.values())
        if name in operations.COMPARISONS:
            self._compute_held()  # What is checked must leave its graph, to be seen as it is.
        is_wanted = all(
            _is_tensor(x) or type(x) is Call or _is_constant(x, True) for x in operands
        ) and not (flags & CHECKING and name in operations.CHECKS)
        if not is_wanted:
            self._compute_held()
            args, kwargs = self._values(call.args, call.kwargs)
            if isinstance(call.callee, str):
                return partial(getattr(args[0], call.callee), *args[1:], **kwargs)
            return partial(call.callee, *args, **kwargs)
        is_in_place = name.endswith("_") and name not in ("and_", "or_")
        if flags & OPERAND and not is_in_place and "out" not in call.kwargs:
            return self._hold(call)
        return partial(self._compute, call)

    def _hold(self, call: Call) -> Answer:
        self._release(call)
        self._held.append(weakref.ref(call))
        return lambda: call

    def _release(self, call: Call) -> None:
        """Stops holding `call` and its parts, which from now on are computed with it."""
        parts = call.parts()
        self._held = [held for held in self._held if held() not in (None, *parts)]

    def _compute_held(self) -> None:
        held, self._held = self._held, []
        for reference in held:
            if (call := reference()) is not None:
                self._compute(call)

    def _compute(self, call: Call) -> Any:
        self._release(call)
        self._compute_held()
        assert self._compiler is not None
        is_a_step = callees.is_optimizer_step(call.callee)
        closure = next(iter([*call.args, *call.kwargs.values()]), None) if is_a_step else None
        with recode.asking(callees.users_layers(closure) if closure else (), self):
            call.result = self._compiler.compute(call)
        call.args, call.kwargs = (), {}
        return call.result

    def _help(self, helper: Any, /, *args: Any, **kwargs: Any) -> Any:
        with recode.asking(callees.layers_of_helper(helper), self):
            return helper(*args, **kwargs)

    def _value(self, operand: Any) -> Any:
        if is_waiting(operand):
            self._compute_held()
        return operand.result if type(operand) is Call else operand

    def _values(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return tuple(map(self._value, args)), {k: self._value(v) for k, v in kwargs.items()}


def _as_it_is(callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Answer:
    """What cannot be called is its own answer, so that the test raises Python's error for it."""
    answer: Answer = partial(callee, *args, **kwargs) if callable(callee) else callee
    return answer


def _caller() -> Site:
    return Site.of(sys._getframe(2))


def _is_tensor(value: object) -> bool:
    return issubclass(type(value), torch.Tensor)  # `isinstance` would believe a mock's `spec`.


def _is_constant(value: Any, or_tensors: bool = False) -> bool:
    """Whether `value` is made only of plain data, and so of nothing like an array or a mock."""
    if type(value) is slice:
        value = (value.start, value.stop, value.step)
    if type(value) in (tuple, list):
        return all(_is_constant(item, or_tensors) for item in value)
    return type(value) in _CONSTANTS or (or_tensors and _is_tensor(value))


def _is_a_number(value: object) -> bool:
    return type(value) in _NUMBERS or (type(value) is Call and not value.computes)


def _is_a_tensor_operator(function: object, operands: tuple[Any, ...]) -> bool:
    is_tensor = [_is_tensor(x) or (type(x) is Call and x.computes) for x in operands]
    if function in (operator.getitem, operator.setitem, getattr):
        return is_tensor[0]
    others = [x for x, is_one in zip(operands, is_tensor, strict=True) if not is_one]
    return function is not choose and any(is_tensor) and all(map(_is_a_number, others))


DISPATCHER = Dispatcher()
