"""Holds small tools that migrated tests call: context managers, gradient checks and a port."""

from __future__ import annotations

import os
import random
import socket
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from .. import _devices, _settings


def set_rng_seed(seed: int | None = None) -> None:
    if seed is None:  # Some test files assign to `SEED`.
        seed = getattr(sys.modules.get(f"{__package__}.common_utils"), "SEED", None)
    seed = _settings.current().seed if seed is None else seed
    random.seed(seed)
    torch.manual_seed(seed)
    if (numpy := sys.modules.get("numpy")) is not None:
        numpy.random.seed(seed % 2**32)


@contextmanager
def freeze_rng_state() -> Iterator[None]:
    """Puts torch's generators back afterwards, so that what follows draws the same numbers."""
    present = (torch.get_device_module(device.type) for device in _devices.present_accelerators())
    modules = [torch, *(module for module in present if hasattr(module, "get_rng_state"))]
    with _outside_every_mode():
        states = [module.get_rng_state() for module in modules]
    try:
        yield
    finally:
        with _outside_every_mode():
            for module, state in zip(modules, states, strict=True):
                module.set_rng_state(state)


@contextmanager
def _outside_every_mode() -> Iterator[None]:
    """Turns off fake tensors, `vmap` and the like, since a generator's state is a real tensor."""
    with torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
        yield


@contextmanager
def set_default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


@contextmanager
def DeterministicGuard(
    deterministic: bool, *, warn_only: bool = False, fill_uninitialized_memory: bool = True
) -> Iterator[None]:
    flags: Any = torch.utils.deterministic
    was_on = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    filled = flags.fill_uninitialized_memory
    torch.use_deterministic_algorithms(deterministic, warn_only=warn_only)
    flags.fill_uninitialized_memory = fill_uninitialized_memory
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(was_on, warn_only=only_warned)
        flags.fill_uninitialized_memory = filled


@contextmanager
def _warnings_ignored() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def suppress_warnings(fn: Any) -> Any:
    return _warnings_ignored()(fn)


@contextmanager
def TemporaryFileName(*args: Any, **kwargs: Any) -> Iterator[str]:
    """Yields the name of a temporary file, which is closed so that Windows lets a test open it."""
    is_kept = not kwargs.pop("delete", True)
    with tempfile.NamedTemporaryFile(*args, delete=False, **kwargs) as file:  # type: ignore[call-overload]
        pass
    try:
        yield file.name
    finally:
        if not is_kept:
            with suppress(FileNotFoundError):
                os.unlink(file.name)


def find_free_port() -> int:
    """Returns a port that was free a moment ago. Meeting at `self.file_name` avoids that race."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def gradcheck(fn: Any, inputs: Any, **options: Any) -> bool:
    return torch.autograd.gradcheck(fn, inputs, **_with_defaults(options))


def gradgradcheck(fn: Any, inputs: Any, grad_outputs: Any = None, **options: Any) -> bool:
    return torch.autograd.gradgradcheck(fn, inputs, grad_outputs, **_with_defaults(options))


def _with_defaults(options: dict[str, Any]) -> dict[str, Any]:
    is_fast = os.environ.get("PYTORCH_TEST_WITH_SLOW_GRADCHECK") != "1"
    defaults = {"check_batched_grad": True, "fast_mode": is_fast}
    return options | {name: value for name, value in defaults.items() if options.get(name) is None}


def numpy_to_torch() -> dict[Any, torch.dtype]:
    import numpy

    sizes = {"uint": (8, 16, 32, 64), "int": (8, 16, 32, 64), "float": (16, 32, 64)}
    names = [f"{kind}{bits}" for kind in sizes for bits in sizes[kind]]
    names += ["bool", "complex64", "complex128"]
    return {numpy.dtype(name).type: getattr(torch, name) for name in names}


def torch_to_numpy() -> dict[torch.dtype, Any]:
    """Maps torch's dtypes to numpy's. A dtype that numpy lacks gets the next wider dtype."""
    table = {dtype: theirs for theirs, dtype in numpy_to_torch().items()}
    return table | {torch.bfloat16: table[torch.float32], torch.complex32: table[torch.complex64]}
