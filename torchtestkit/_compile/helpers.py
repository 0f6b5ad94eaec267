"""Reads the names that a function uses, to tell a test's helper from a computation.

A helper runs as the test does: its own Python as written, and what it calls compiled. Any other
function that is given tensors is compiled whole. Both ways compile the tensor operations, so a
wrong guess changes how they are grouped into graphs, and not whether they are tested.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import itertools
import os
import re
import weakref
from collections.abc import Callable, Collection, Iterator
from types import CodeType, FunctionType, ModuleType

import torch

from .._base import pytest_asserts
from . import operations, origins, recode

_DRIVES_A_TEST = re.compile(r"assert[A-Z_]\w*|backward|eager|fail|raises|skipTest|subTest|warns")
_SETS_UP_A_TEST = re.compile(
    r"\w*(state_dict|_hook|Mock)|catch_warnings|deepcopy|make_tensor|manual_seed|numpy|patch"
)
_TEST_FILE = re.compile(r"(test.*|.*_test|conftest)\.py")
_LAZY = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_JUMPS = {*dis.hasjabs, *dis.hasjrel}
_CACHE: type = type(functools.cache(len))
_BUILT = (torch.nn.Module, torch.optim.Optimizer)


class Reader:
    """Answers questions about functions for one test, whose own files are `test_files`."""

    def __init__(self, test_files: Collection[str]) -> None:
        self._test_files = test_files
        self._helpers = weakref.WeakKeyDictionary[FunctionType, bool]()

    def is_test_code(self, function: FunctionType) -> bool:
        """Whether `function` is in the test's own file, or in another that holds tests."""
        file = function.__code__.co_filename
        return (
            file in self._test_files
            or bool(_TEST_FILE.fullmatch(os.path.basename(file)))
            or pytest_asserts.are_rewritten(function.__globals__)
        )

    def is_helper(self, function: FunctionType, owner: object = None) -> bool:
        """Whether `function`, which may be a method of `owner`, checks or sets up a test."""
        if function not in self._helpers:
            reached = _reached(function, type(owner), through=self.is_test_code)
            is_lazy = bool(function.__code__.co_flags & _LAZY)
            self._helpers[function] = is_lazy or any(map(self._helps, reached))
        return self._helpers[function]

    def _helps(self, function: FunctionType) -> bool:
        names = _names(function.__code__)
        if recode.asks(function.__code__) or any(map(_DRIVES_A_TEST.fullmatch, names)):
            return True
        if not self.is_test_code(function):  # A library's asserts check its arguments.
            return _has_an_assert(function.__code__) and not _returns_a_value(function.__code__)
        return (
            _has_an_assert(function.__code__)
            or any(map(_SETS_UP_A_TEST.fullmatch, names))
            or any(map(_is_scaffolding, _referents(function)))
        )


def makes_tensors(function: FunctionType) -> bool:
    """Whether `function` calls torch's operators, directly or not, and builds no module."""
    reached = _reached(function, type(None), through=lambda function: True)
    referents = [value for each in reached for value in _referents(each)]
    return any(map(_is_an_operator, referents)) and not any(map(_builds_a_module, referents))


def caches_tensors(value: object) -> bool:
    """Whether `value` is the user's function that makes tensors, under `functools.lru_cache`.

    Dynamo would trace past the cache, and so make a new tensor for each call.
    """
    layers = recode.layers(value) if type(value) is _CACHE else []
    is_users = layers and origins.of_file(layers[-1].__code__.co_filename) is origins.Origin.USER
    return bool(is_users) and makes_tensors(layers[-1])


def loops(function: FunctionType) -> bool:
    """Whether `function` has a `for` or a `while` loop."""
    return any(
        step.opcode in _JUMPS and step.argval < step.offset
        for step in dis.get_instructions(function)
    )


def _reached(
    function: FunctionType, owner: type, through: Callable[[FunctionType], bool]
) -> list[FunctionType]:
    """Returns `function`, and the user's functions that it may call by way of `through` ones."""
    found = [function]
    for caller in found:
        if through(caller) and len(found) < 50:  # Far enough, without reading a whole library.
            methods = [inspect.getattr_static(owner, n, None) for n in _names(caller.__code__)]
            for value in (*_referents(caller), *methods):
                if type(value) is staticmethod or type(value) is classmethod:
                    value = value.__func__
                if type(value) is FunctionType:
                    callee = recode.layers(value)[-1]
                    is_users = origins.of_file(callee.__code__.co_filename) is origins.Origin.USER
                    found += [callee] if is_users and callee not in found else []
    return found


def _referents(function: FunctionType) -> list[object]:
    """Returns the globals and free variables that `function` uses, and their members if modules."""
    names = _names(function.__code__)
    found = [function.__globals__[name] for name in names if name in function.__globals__]
    found += closed_over(function)
    modules = set()
    for value in found:
        if issubclass(type(value), ModuleType) and value not in modules:
            modules.add(value)
            found += [vars(value)[name] for name in names if name in vars(value)]
    return found


def closed_over(function: FunctionType) -> Iterator[object]:
    """Yields the value of each free variable of `function` that has one."""
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):
            yield cell.cell_contents


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _names(code: CodeType) -> set[str]:
    return {name for inner in _codes(code) for name in inner.co_names}


def _has_an_assert(code: CodeType) -> bool:
    return any(
        step.opname == "LOAD_ASSERTION_ERROR" or step.argval in ("AssertionError", AssertionError)
        for inner in _codes(code)
        for step in dis.get_instructions(inner)
    )


def _returns_a_value(code: CodeType) -> bool:
    loads_none = ("LOAD_CONST", None), ("LOAD_COMMON_CONSTANT", None)  # The second from 3.15.
    return any(
        step.opname == "RETURN_VALUE" and (before.opname, before.argval) not in loads_none
        for before, step in itertools.pairwise(dis.get_instructions(code))
    )


def _is_scaffolding(value: object) -> bool:
    file = vars(value).get("__file__") if type(value) is ModuleType else None
    is_a_tool = file is not None and origins.of_file(file) is origins.Origin.SCAFFOLDING
    return is_a_tool or _builds_a_module(value)


def _builds_a_module(value: object) -> bool:
    return issubclass(type(value), type) and issubclass(value, _BUILT)  # type: ignore[arg-type]


def _is_an_operator(value: object) -> bool:
    module = getattr(value, "__module__", None) if inspect.isbuiltin(value) else None
    return str(module).startswith("torch") and operations.gives_tensors(value.__name__)  # type: ignore[attr-defined]
