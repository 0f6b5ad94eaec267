"""Checks what the author of a suite gave. The caller puts the class's name before each error."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from .._base.errors import UsageError
from .._values.copies import copy_tensors
from .._values.walk import leaves, require_visible, tensors_in
from .sample import Sample

_MOST_SAMPLES = 10_000


def checked_function(name: str, given: Any) -> Callable[..., Any]:
    """Returns `given` if it can serve as the suite's `op`, `reference` or `precondition`."""
    is_method = inspect.isfunction(given) and "self" in inspect.signature(given).parameters
    if not callable(given) or is_method:
        raise UsageError(
            f"{name} must be a plain function, which takes no self. "
            f"Write {name} = my_function, or def {name}(x): in the class."
        )
    return given  # type: ignore[no-any-return]


def checked_samples(given: Any, device_type: str, dtype: torch.dtype | None) -> list[Sample]:
    """Returns copies of the samples that `samples()` gave, if they can test this variant."""
    each = itertools.islice(_many(given), _MOST_SAMPLES + 1)
    samples = [_as_it_is_now(_as_sample(value)) for value in each]
    if not samples:
        raise UsageError(
            "samples() gave no samples, so nothing would be tested. Write yield (x, y), or "
            "yield Sample(x, dim=1). To leave out a dtype or a device, write @skip."
        )
    if len(samples) > _MOST_SAMPLES:
        raise UsageError(f"samples() gave more than {_MOST_SAMPLES:,}. Draw them with hypothesis.")
    # Otherwise every variant would test the same thing, each under its own name.
    if not any(_device_type(value) == device_type for value in _values(samples)):
        raise UsageError(f"samples() gave nothing on {device_type}. Pass its device argument on.")
    require_dtype(samples, dtype)
    return samples


def require_dtype(samples: Sequence[Sample], dtype: torch.dtype | None) -> None:
    if dtype is not None and not any(getattr(x, "dtype", x) is dtype for x in _values(samples)):
        raise UsageError(f"samples() gave nothing of {dtype}. Pass its dtype argument on.")


def _values(samples: Sequence[Sample]) -> list[Any]:
    return [leaf for sample in samples for _, leaf in leaves((sample.args, sample.kwargs))]


def _many(given: object) -> Iterable[object]:
    if given is None:
        return ()
    return given if isinstance(given, Iterable) and not isinstance(given, torch.Tensor) else [given]


def _as_it_is_now(sample: Sample) -> Sample:
    """Copies a sample, since a generator may go on to change the tensors that it has yielded."""
    require_visible(sample, "samples()", "a sample", is_an_input=True)
    copied = copy_tensors(sample)
    for old, new in zip(tensors_in(sample).values(), tensors_in(copied).values(), strict=True):
        if old.requires_grad:
            new.requires_grad_()
    return copied


def _as_sample(value: object) -> Sample:
    if isinstance(value, Sample):
        return value
    if isinstance(value, tuple):
        return Sample(*value)
    raise UsageError(
        f"samples() gave a {type(value).__name__}, which is no tuple of arguments. "
        "Write yield (x,) with the comma, or yield Sample(x)."
    )


def _device_type(value: object) -> str | None:
    device = getattr(value, "device", value)
    return str(device).partition(":")[0] if isinstance(device, str | torch.device) else None


def mutated_paths(samples: Sequence[Sample], mutates: object) -> list[list[str]]:
    """Returns, for each sample, the paths of the tensors in the arguments that `mutates` names."""
    if isinstance(mutates, tuple | list) and all(
        any(paths_in(sample, [argument]) for sample in samples) for argument in mutates
    ):
        return [paths_in(sample, mutates) for sample in samples]
    raise UsageError(
        f"mutates is {mutates!r}, and must list the positions or keywords of tensors in the "
        'samples. Write mutates = (0,) or mutates = ("out",).'
    )


def paths_in(sample: Sample, arguments: Iterable[object]) -> list[str]:
    """Returns the paths of the tensors in the arguments with these positions and keywords."""
    starts = tuple(f".{'kwargs' if isinstance(k, str) else 'args'}[{k!r}]" for k in arguments)
    return [path for path in tensors_in(sample) if path.startswith(starts)]


def chosen(size: int, limit: int | None) -> Sequence[int]:
    """Returns at most `limit` indices below `size`, evenly apart from the first to the last."""
    if limit is not None and not (type(limit) is int and limit > 0):
        raise UsageError(
            f"max_compiled_samples is {limit!r}. Write a positive integer or None; to compile "
            'nothing, put @never_compile("why") on the class.'
        )
    if limit is None or size <= limit:
        return range(size)
    return [n * (size - 1) // max(limit - 1, 1) for n in range(limit)]
