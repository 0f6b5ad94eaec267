"""Checks the arguments of `register_device`. Each error continues a sentence about that call."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import torch

from .._base.errors import UsageError
from .._variants import arguments
from .._variants.attach import Mark, marks_on
from .._variants.rules import Misuse, Rule

_FUNCTIONS = ("device_count", "is_initialized", "synchronize", "current_device", "set_device")


def device_type(value: object, taken: Collection[str]) -> str:
    if not (isinstance(value, str) and value.isidentifier() and value.islower()):
        raise UsageError('needs a device type in lower case and with no index, such as "npu".')
    if value in taken:
        raise UsageError("names a device type that the kit has already.")
    try:
        torch.device(value)
    except RuntimeError:
        raise UsageError(
            "names a device type that torch does not know. Import its backend first."
        ) from None
    module = getattr(torch, value, None)
    if missing := [name for name in _FUNCTIONS if not callable(getattr(module, name, None))]:
        raise UsageError(f"needs torch.{value} to have, as torch.cuda does: {', '.join(missing)}.")
    return value


def dtypes(value: object) -> tuple[torch.dtype, ...] | None:
    if value is None:
        return None
    if not (listed := arguments.each(arguments.dtype, value)):
        raise UsageError("got no dtypes, so no variant would run. Leave dtypes= out for all.")
    return listed


def tolerances(value: object) -> dict[torch.dtype, tuple[float, float]]:
    example = '{torch.float16: {"atol": 1e-3, "rtol": 1e-2}}'
    checked = {}
    for key, given in _items(value, "tolerances", example):
        dtype = arguments.dtype(key)
        if not (dtype.is_floating_point or dtype.is_complex):
            raise UsageError(f"got a tolerance for {dtype}, which is always compared exactly.")
        if not isinstance(given, Mapping) or set(given) != {"atol", "rtol"}:
            raise UsageError(f"got {given!r} for {dtype}. Write both parts, as in {example}.")
        atol, rtol = (arguments.amount(given[part], part) for part in ("atol", "rtol"))
        checked[dtype] = atol, rtol
    return checked


def optional_name(value: object, what: str) -> str | None:
    if value is None or (isinstance(value, str) and value.strip()):
        return value
    raise UsageError(f"got {what}={value!r}. Write its name as a string.")


def boolean(value: object, what: str) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"got {what}={value!r}. Write True or False.")
    return value


def rules(value: object, device: str) -> list[tuple[str, Rule]]:
    checked = []
    for pattern, marks in _items(value, "rules", '{"TestFft.*": skip("has no FFT")}'):
        if not isinstance(pattern, str) or (pattern != "*" and pattern.count(".") != 1):
            raise UsageError(
                f'got the pattern {pattern!r}. Write a glob of Class.test, such as "*.test_fft*".'
            )
        for decorator in arguments.each(lambda each: each, marks):
            checked += [(pattern, _on(device, mark, pattern)) for mark in _marks_of(decorator)]
    return checked


def _marks_of(decorator: Any) -> Iterator[Mark]:
    """Yields a decorator's marks by applying it, since `slow` is a function and not a `Mark`."""
    try:
        marks = marks_on(decorator(lambda self: None))
    except (TypeError, UsageError):
        marks = ()
    if not marks:
        raise UsageError(f'got the rule {decorator!r}. Write a mark, such as skip("reason").')
    yield from marks


def _on(device: str, mark: Mark, pattern: str) -> Rule:
    subject = f'got a rule for "{pattern}" whose {mark.spelling}'
    if isinstance(mark, Misuse):
        raise UsageError(f"{subject} {mark.problem}")
    if not isinstance(mark, Rule):
        raise UsageError(
            f"{subject} cannot apply to one device. Use skip, xfail, tolerance, timeout, "
            "requires or slow."
        )
    if mark.where.device not in (None, (device,)):
        raise UsageError(f"{subject} names another device. Leave device= out.")
    rule = copy.copy(mark)
    rule.where = dataclasses.replace(mark.where, device=(device,))
    return rule


def _items(value: object, what: str, example: str) -> Iterable[tuple[Any, Any]]:
    if value is not None and not isinstance(value, Mapping):
        raise UsageError(f"got {what}={value!r}. Write a dict, as in {example}.")
    return (value or {}).items()
