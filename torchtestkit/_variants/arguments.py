"""Checks the arguments of marks. Each error continues a sentence that starts with the mark."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any, TypeVar

import torch

from .._base.errors import UsageError, suggest
from .names import stable_text
from .rules import Where, torch_matches

T = TypeVar("T")

MAX_VARIANTS = 1_000_000

_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([KMGT])(I?))?B")


def each(check: Callable[[Any], T], given: object) -> tuple[T, ...]:
    """Checks one value, or groups of them nested in any way. A repeat counts once."""
    return tuple(dict.fromkeys(map(check, _flatten(given))))


def _flatten(given: object) -> Iterator[object]:
    if isinstance(given, Iterable) and not isinstance(given, str | bytes | torch.Tensor):
        for item in given:
            yield from _flatten(item)
    else:
        yield given


def dtype(value: object) -> torch.dtype:
    if isinstance(value, torch.dtype):
        return value
    meant = getattr(torch, value, None) if isinstance(value, str) else None
    example = meant if isinstance(meant, torch.dtype) else torch.float32
    raise UsageError(f"got {value!r}, which is no dtype. Write one such as {example}.")


def device(value: object) -> str:
    if not isinstance(value, str):
        raise UsageError(f'got {value!r}. Write a device type as a string, such as "cuda".')
    return value


def name(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise UsageError(f"got {value!r} where it needs a name, as a string.")
    return value


def reason(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise UsageError(f"needs a reason as its first argument, not {value!r}.")
    return value


def count(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise UsageError(f"got {value!r}, which is not a positive integer.")
    return value


def world_size(value: object) -> int:
    """Checks the attribute of a class. No mark begins this sentence, so the error is whole."""
    try:
        return count(value)
    except UsageError as error:
        raise UsageError(f"world_size {error} Write it as in world_size = 2.") from None


def amount(value: object, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise UsageError(f"got {what}={value!r}, which is not a finite number from 0 up.")
    return value


def size_in_bytes(value: object) -> int:
    if not isinstance(value, str):
        return count(value)
    if not (found := _SIZE.fullmatch(value.strip().upper())):
        raise UsageError(f'got memory={value!r}. Write a size such as "8GB" or "512MiB".')
    number, prefix, binary = found.groups()
    return int(float(number) * (1024 if binary else 1000) ** " KMGT".index(prefix or " "))


def capability(value: object) -> tuple[int, ...]:
    match value:
        case (int(major), int(minor)):
            return (major, minor)
    raise UsageError(f"got capability={value!r}. Write (major, minor), as in (8, 0).")


def version_specifier(value: object) -> str:
    try:
        torch_matches(name(value))
    except (ValueError, UsageError):
        raise UsageError(f'got torch={value!r}. Write a comparison, as in ">=2.9".') from None
    return str(value)


def exception_type(value: object) -> type[BaseException]:
    if not (isinstance(value, type) and issubclass(value, BaseException)):
        raise UsageError(f"got raises={value!r}, which is no exception class.")
    return value


def pattern(value: Any) -> re.Pattern[str]:
    try:
        return re.compile(value)
    except (re.error, TypeError) as error:
        raise UsageError(f"got match={value!r}, which is no regular expression: {error}.") from None


def where(given: Mapping[str, Any]) -> Where:
    known = [field.name for field in fields(Where)]
    for key in given:
        if key not in known:
            raise UsageError(f'has no condition "{key}". {suggest(key, known)}')
    checked = dict(given)
    for key, check in (("device", device), ("dtype", dtype), ("world_size", count)):
        if key in checked:
            checked[key] = each(check, checked[key])
    if "torch" in checked:
        version_specifier(checked["torch"])
    if not isinstance(checked.get("compiled", False), bool):
        raise UsageError(f"got compiled={checked['compiled']!r}. Write True or False.")
    if "when" in given and not callable(given["when"]):
        raise UsageError(f"got when={given['when']!r}. Write when=lambda variant: ...")
    return Where(**checked)


def parameter_names(given: object) -> tuple[str, ...]:
    parts = [part for item in _flatten(given) for part in name(item).split(",")]
    names = tuple(filter(None, map(str.strip, parts)))
    if not names or len(set(names)) < len(names) or not all(map(str.isidentifier, names)):
        raise UsageError(f'got the names {given!r}. Write distinct identifiers, as in "a,b".')
    return names


def parameter_values(given: object, names: Sequence[str]) -> Sequence[Any]:
    """Checks the values. An iterator is read once, here, so every device and subclass gets all."""
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise UsageError(f"needs a list of values, not {given!r}.")
    if isinstance(given, range) and not names[1:]:
        return given
    values = tuple(itertools.islice(given, MAX_VARIANTS + 1))
    if len(values) > MAX_VARIANTS:
        raise UsageError(f"has more than {MAX_VARIANTS:,} values for {','.join(names)}.")
    if isinstance(given, set | frozenset) and any(stable_text(value) is None for value in values):
        raise UsageError("got a set, whose order differs between processes. Write a list.")
    if any(type(value).__name__ == "ParameterSet" for value in values):
        raise UsageError("takes no pytest.param. Name a value with ids=; mark it with when=.")
    for value in values if names[1:] else ():
        if not isinstance(value, tuple | list) or len(value) != len(names):
            raise UsageError(f"needs {len(names)} values for {','.join(names)}, not {value!r}.")
    return values


def parameter_ids(given: Any, values: object, size: int) -> Any:
    if given is None or callable(given):
        return given
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise UsageError(f"got ids={given!r}. Write a list of names, or a function of the value.")
    if isinstance(values, set | frozenset):
        raise UsageError("cannot pair ids with a set, which has no order. Write a list.")
    ids = tuple(itertools.islice(given, size + 1))
    if len(ids) != size:
        raise UsageError(f"has {size} values, so it needs {size} ids.")
    return ids
