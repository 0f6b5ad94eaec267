"""Makes what the simulator finds decide a test's verdict, even if the test catches the exception.

A limit of the simulator ends in a skip, and a race in a failure. This file imports no torch.
"""

from __future__ import annotations

import dis
import re
import unittest
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .._base.errors import UsageError
from .._outcomes.events import DeadDevice, Timeout
from .._outcomes.tracebacks import safe_text

__unittest = True  # `unittest` hides this file's frames, as it does its own.

# These are the errors of code that has gone around the simulator, to look for the real thing.
_NEEDS_HARDWARE = {
    r"^No module named 'triton'": "Triton's kernels",
    r"^module 'torch._C' has no attribute '_(cuda|cudnn|nccl|nvtx)": "this call to CUDA's runtime",
    r"^module 'torch._C' has no attribute '_(broadcast|scatter|gather)_out'": "`out=` in cuda.comm",
    r"Found no NVIDIA driver|CUDA driver version is insufficient|No CUDA GPUs are available"
    r"|^Torch not compiled with CUDA enabled|libcuda\.so": "this call to CUDA's driver",
    r"^CUDA_HOME environment variable is not set": "CUDA extensions' kernels",
    r"nvidia-smi: command not found|directory: 'nvidia-smi'|^NVML Shared Lib": "NVIDIA's tools",
    r"^Can't use NVTX profiler": "profiling a GPU",
    r"^Cannot access cuFFT plan cache|only supported on CUDA inputs with cuSOLVER": (
        "the options of cuFFT and cuSOLVER"
    ),
    r"^graphsafe_[gs]et_state is not supported": "CUDA graphs",
    r"^Unsupported dtype Half": "a Fourier transform in half precision",
}
_ASSERTED_BY_LIBRARIES = "Torch not compiled with CUDA enabled", "libcuda.so cannot"
_AN_EXTENSIONS_CHECK = r"must be (a CUDA tensor|on (a )?(CUDA|GPU))|\.is_cuda\(\) to be true"


class Unsupported(unittest.SkipTest):
    """Skips a test that meets a limit of sim. It is no `RuntimeError`, which a test may expect."""


class Race(AssertionError):
    """Fails a test whose result on a GPU would depend on timing."""

    __module__ = "torchtestkit"


_STANDS = (KeyboardInterrupt, GeneratorExit, UsageError, DeadDevice, Timeout, Race)
"""No finding takes the place of these exceptions."""


@dataclass
class _Found:
    limit: str | None = None
    race: str | None = None
    """These are texts, because an exception would keep the test's tensors alive."""


is_installed = False
is_cuda = False
"""Whether the simulator answers to "cuda"."""
_open: list[_Found] = []


def limit(what: str) -> Unsupported:
    """Notes that the running test needs `what`, and returns the exception to raise."""
    error = Unsupported(f"{'cuda is simulated, and ' * is_cuda}sim does not simulate {what}")
    for found in _open[-1:]:
        found.limit = found.limit or str(error)
    return error


def race(text: str) -> Race:
    """Notes that the running test has a race, and returns the exception to raise."""
    for found in _open[-1:]:
        found.race = found.race or text
    return Race(text)


def _behind(found: _Found, error: BaseException) -> BaseException:
    """Returns the skip or the race that has led to `error`, or else `error` itself."""
    if isinstance(error, _STANDS):
        return error
    if found.race is not None:
        return _caught(found.race, error) if isinstance(error, unittest.SkipTest) else error
    if found.limit is not None:
        return error if isinstance(error, Unsupported) else Unsupported(found.limit)
    what = is_cuda and isinstance(error, Exception) and _hardware_needed_by(error)
    return limit(what) if what else error


def _hardware_needed_by(error: Exception) -> str | None:
    text = safe_text(str, error)
    if isinstance(error, AssertionError) and not text.startswith(_ASSERTED_BY_LIBRARIES):
        # A failed check may only quote such words. What it had caught is what counts.
        caught = error.__context__
        return _hardware_needed_by(caught) if isinstance(caught, Exception) else None
    if re.search(_AN_EXTENSIONS_CHECK, text) and _is_from_native_code(error):
        return "CUDA extensions' kernels"
    return next((what for key, what in _NEEDS_HARDWARE.items() if re.search(key, text)), None)


def _is_from_native_code(error: Exception) -> bool:
    """Whether the innermost Python frame was making a call, and not raising the error itself."""
    entry = error.__traceback__
    while entry is not None and entry.tb_next is not None:
        entry = entry.tb_next
    return entry is not None and "CALL" in dis.opname[entry.tb_frame.f_code.co_code[entry.tb_lasti]]


def _caught(text: str, cause: BaseException | None = None) -> Race:
    error = Race(f"{text}\nThe test went on, since this error was caught or was in another thread.")
    error.__cause__ = cause
    return error


@contextmanager
def deciding(*passed_on: type[BaseException]) -> Iterator[None]:
    """Surrounds one part of a test, such as its body or a subtest, and raises what was found there.

    Exceptions of the types in `passed_on` are the runner's own, and are left alone.
    """
    __tracebackhide__ = True
    _open.append(found := _Found())
    try:
        yield
    except passed_on:
        raise
    except BaseException as error:
        if (cause := _behind(found, error)) is error:
            raise
        raise cause from error
    else:
        if found.race is not None:
            raise _caught(found.race)
        if found.limit is not None:
            raise Unsupported(found.limit)
    finally:
        _open[:] = [other for other in _open if other is not found]
