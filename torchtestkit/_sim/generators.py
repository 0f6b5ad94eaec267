"""Gives sim random numbers that differ from the CPU's, and generators that belong to the device."""

from __future__ import annotations

import ctypes
import functools
import struct
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import torch

from . import context, dispatcher
from .dispatcher import operator, untraced
from .stand_ins import metaclass_for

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

    def next_stream(self) -> Any:
        """Returns the CPU generator that one operator is to draw from."""
        return self.stream

    @property
    def device(self) -> torch.device:
        return self._device

    @untraced
    def manual_seed(self, seed: int) -> SimGenerator:
        self.stream.manual_seed(seed % 2**64 ^ _SALT)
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


class CountingGenerator(SimGenerator):
    """Has the state of CUDA's generators, a seed and an offset, which DTensor reads and sets."""

    _STATE = struct.Struct("<Qq")
    _STEP = 4

    def next_stream(self) -> Any:
        self._offset += self._STEP
        return self.stream.manual_seed(hash((self._seed, self._offset)))

    @untraced
    def manual_seed(self, seed: int) -> SimGenerator:
        self._seed, self._offset = int(seed) % 2**64, 0
        return self

    @untraced
    def seed(self) -> int:
        return self.manual_seed(self.stream.seed()).initial_seed()

    @untraced
    def initial_seed(self) -> int:
        return self._seed

    @untraced
    def get_offset(self) -> int:
        return self._offset

    @untraced
    def set_offset(self, offset: int) -> SimGenerator:
        self._offset = offset
        return self

    @untraced
    def get_state(self) -> torch.Tensor:
        state = bytearray(self._STATE.pack(self._seed, self._offset))
        return torch.frombuffer(state, dtype=torch.uint8)

    @untraced
    def set_state(self, state: torch.Tensor) -> SimGenerator:
        if not (state.is_cpu and state.dtype == torch.uint8):
            raise TypeError("RNG state must be a torch.ByteTensor")
        if state.numel() != self._STATE.size:
            raise RuntimeError("RNG state is wrong size")
        self._seed, self._offset = self._STATE.unpack(
            ctypes.string_at(state.data_ptr(), state.numel())
        )
        return self


def _make(device: torch.device) -> SimGenerator:
    return (CountingGenerator if context.TYPE == "cuda" else SimGenerator)(device)


def _restore(device: torch.device, state: torch.Tensor) -> SimGenerator:
    _keep_from_the_cpu()
    return _make(device).set_state(state)


class Generator(Native, metaclass=metaclass_for(Native)):  # type: ignore[misc,metaclass]
    """Takes the place of `torch.Generator`, whose constructor cannot be taught a device."""

    @untraced
    def __new__(cls, device: Any = "cpu") -> Any:
        if torch.device(device).type == context.TYPE:
            _keep_from_the_cpu()
            return _make(torch.device(device))
        return Native.__new__(Native if cls is Generator else cls, device)


def install() -> None:
    vars(torch)["Generator"] = Generator


_defaults: dict[int, SimGenerator] = {}
_seed = 67_280_421_310_721  # This is torch's own default.


def default(index: int) -> SimGenerator:
    if index not in _defaults:
        _defaults[index] = _make(context.DEVICES[index]).manual_seed(_seed)
    return _defaults[index]


def seed_defaults(seed: int) -> None:
    """Seeds the default generator of each device, even of one that a rank will get later."""
    global _seed
    _seed = int(seed)
    for generator in _defaults.values():
        generator.manual_seed(_seed)


@contextmanager
def drawing(arguments: dict[str, Any], index: int, *, takes_one: bool) -> Iterator[None]:
    """Makes a CPU kernel that is called with `arguments` draw from the device's stream."""
    given = arguments.get("generator")
    generator = default(index) if given is None else _of_the_device.get(given._cdata)
    if generator is None:
        raise RuntimeError(f"Expected a '{context.TYPE}' device type for generator but found 'cpu'")
    stream = generator.next_stream()
    if takes_one:
        arguments["generator"] = stream
        yield
        return
    of_the_host = torch.get_rng_state()
    torch.set_rng_state(stream.get_state())
    try:
        yield
    finally:
        stream.set_state(torch.get_rng_state())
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
                raise RuntimeError(
                    f"Expected a 'cpu' device type for generator but found '{context.TYPE}'"
                )
    with dispatcher.without_function_modes():
        return operator(name).redispatch(keys, *args, **kwargs)
