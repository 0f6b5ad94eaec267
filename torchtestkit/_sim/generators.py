"""Gives sim random numbers that differ from the CPU's, and generators that belong to the device."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import torch

from . import context, dispatcher
from .dispatcher import operator, untraced

Native: Any = torch.Generator
_SALT = 0x5151_5151
"""Seeds are mixed with this value, since one seed gives different numbers on CUDA and the CPU."""

# The key is the address, because a kernel is handed a new Python object for the same generator.
_of_the_device: weakref.WeakValueDictionary[int, SimGenerator] = weakref.WeakValueDictionary()


class SimGenerator(Native):  # type: ignore[misc]
    """Acts as a generator on sim, and has kernels draw from its `stream`.

    To torch it is a CPU generator, since Python can make no other kind.
    """

    def __new__(cls, device: torch.device) -> Any:
        return super().__new__(cls)

    def __init__(self, device: torch.device) -> None:
        self._device, self.stream = device, Native()
        self.manual_seed(self.stream.initial_seed())
        _of_the_device[self._cdata] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._device, self.get_state())

    @property
    def device(self) -> torch.device:
        return self._device

    @untraced
    def manual_seed(self, seed: int) -> SimGenerator:
        self.stream.manual_seed(seed ^ _SALT)
        return self

    @untraced
    def seed(self) -> int:
        return int(self.stream.seed()) ^ _SALT

    @untraced
    def initial_seed(self) -> int:
        return int(self.stream.initial_seed()) ^ _SALT

    @untraced
    def get_state(self) -> torch.Tensor:
        return cast(torch.Tensor, self.stream.get_state())

    @untraced
    def set_state(self, state: torch.Tensor) -> SimGenerator:
        self.stream.set_state(state)
        return self

    @untraced
    def clone_state(self) -> SimGenerator:
        return _restore(self._device, self.get_state())


def _restore(device: torch.device, state: torch.Tensor) -> SimGenerator:
    _keep_from_the_cpu()
    return SimGenerator(device).set_state(state)


class _StandsIn(type(Native)):  # type: ignore[misc]
    def __instancecheck__(cls, value: object) -> bool:
        return type.__instancecheck__(Native if cls is Generator else cls, value)

    def __subclasscheck__(cls, other: type) -> bool:
        return type.__subclasscheck__(Native if cls is Generator else cls, other)


class Generator(Native, metaclass=_StandsIn):  # type: ignore[misc]
    """Takes the place of `torch.Generator`, whose constructor cannot be taught a device."""

    @untraced
    def __new__(cls, device: Any = "cpu") -> Any:
        if torch.device(device).type == context.TYPE:
            _keep_from_the_cpu()
            return SimGenerator(torch.device(device))
        return Native.__new__(Native if cls is Generator else cls, device)


def install() -> None:
    vars(torch)["Generator"] = Generator


@functools.cache
def default(index: int) -> SimGenerator:
    return SimGenerator(torch.device(context.TYPE, index))


@contextmanager
def drawing(arguments: dict[str, Any], index: int, *, takes_one: bool) -> Iterator[None]:
    """Makes a CPU kernel that is called with `arguments` draw from the device's stream."""
    given = arguments.get("generator")
    generator = default(index) if given is None else _of_the_device.get(given._cdata)
    if generator is None:
        raise RuntimeError("Expected a 'sim' device type for generator but found 'cpu'")
    if takes_one:
        arguments["generator"] = generator.stream
        yield
        return
    of_the_host = torch.get_rng_state()
    torch.set_rng_state(generator.get_state())
    try:
        yield
    finally:
        generator.set_state(torch.get_rng_state())
        torch.set_rng_state(of_the_host)


@functools.cache
def _keep_from_the_cpu() -> None:
    """Makes the CPU refuse sim's generators.

    The check slows random operators, so it is installed only once a test makes such a generator.
    """
    for name in dispatcher.operator_names("aten"):
        if dispatcher.has_kernel(name, "CPU") and "Generator" in str(operator(name)._schema):
            check = functools.partial(_check_on_the_way, name)
            dispatcher.implement(name, check, "BackendSelect", with_keyset=True)


@untraced
def _check_on_the_way(name: str, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    keys -= dispatcher.keys("BackendSelect")
    if keys.highestPriorityTypeId().name == "CPU":
        for value in (*args, *kwargs.values()):
            if isinstance(value, Native) and value._cdata in _of_the_device:
                raise RuntimeError("Expected a 'cpu' device type for generator but found 'sim'")
    with dispatcher.without_function_modes():
        return operator(name).redispatch(keys, *args, **kwargs)
