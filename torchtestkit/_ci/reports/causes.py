"""Groups failures by their root cause, and finds what the variants in each group have in common."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..journal.reader import Result

_WHO = re.compile(r"^(ranks? [\d, -]+|the isolated process|torchrun's worker \d+): ")
# An operator suite puts this line before the text of what failed.
_SAMPLE = re.compile(r"^sample \d+ of \d+, .*\n")
_NUMBER = r"(?:0x[0-9a-f]+|[-+]?\d(?:[\d.]|,\d{3})*(?:e[-+]?\d+)?|[-+]?\b(?:nan|inf)\b)"
# This matches names such as Conv2d and float16, but not buf7.
_NAME = r"\b(?:[a-z_]+\dd(?![a-z\d])|(?:b?float|u?int|complex)\d\w*)"
_NUMBERS = re.compile(rf"({_NAME})|{_NUMBER}(?:(?:, ?|x){_NUMBER})*(?:,(?=\)))?", re.IGNORECASE)
_TEMPORARY = re.compile(r"\btmp\w{6,}")
_MOST_VALUES = 3


@dataclass(frozen=True)
class Cause:
    type: str
    origin: str
    message: str

    def __str__(self) -> str:
        return f"{self.type}: {self.message}".removesuffix(": ")


@dataclass(frozen=True)
class Group:
    cause: Cause
    members: list[Result]
    shared: list[str]


def first_failure(result: Result) -> dict[str, Any]:
    unexpected = {"type": result.verdict.value, "message": "", "origin": "", "text": ""}
    return result.failures[0] if result.failures else unexpected


def headline(failure: dict[str, Any]) -> str:
    message = _SAMPLE.sub("", _WHO.sub("", failure["message"].strip()))
    return message.partition("\n")[0][:300]


def cause_of(result: Result) -> Cause:
    failure = first_failure(result)
    message = headline(failure)
    if result.source is not None:
        message = message.replace(result.test.rpartition(".")[2], result.source.rpartition(".")[2])
    if dtype := result.variant.get("dtype"):
        message = re.sub(rf"\b{re.escape(dtype)}(?!\d)", "#", message)
    message = _NUMBERS.sub(lambda found: found[1] or "#", _TEMPORARY.sub("tmp#", message))
    # A library's lines move between its releases, and a report may hold several.
    origin = re.sub(r"^(torch/.*):\d+$", r"\1", failure["origin"])
    return Cause(failure["type"], origin, message)


def grouped(results: Sequence[Result]) -> list[Group]:
    """Groups the problems in `results` by their cause, with the largest group first."""
    members: dict[Cause, list[Result]] = {}
    for result in results:
        if result.is_problem:
            members.setdefault(cause_of(result), []).append(result)
    wanted = {result.source for group in members.values() for result in group}
    by_source: dict[str | None, dict[str, set[str]]] = {source: {} for source in wanted}
    in_the_run: dict[str, set[str]] = {}
    for result in (
        {(id(r.variant), r.source, r.job): r for r in results}.values() if members else ()
    ):
        for axis, value in _axes(result):
            in_the_run.setdefault(axis, set()).add(value)
            by_source.get(result.source, {}).setdefault(axis, set()).add(value)
    groups = [
        Group(
            cause, sorted(group, key=lambda r: r.test), list(_shared(group, by_source, in_the_run))
        )
        for cause, group in members.items()
    ]
    return sorted(groups, key=lambda group: (-len(group.members), str(group.cause)))


def _axes(result: Result) -> Iterator[tuple[str, str]]:
    variant = result.variant
    if result.device is not None:
        yield "device", result.device
    if "dtype" in variant:
        yield "dtype", variant["dtype"]
    if result.source is not None:
        yield "compiled", "compiled" if variant.get("compiled") else "eager"
    if "world_size" in variant:
        yield "world_size", f"{variant['world_size']} ranks"
    yield from (
        (f"={name}", f"{name}={value}") for name, value in variant.get("params", {}).items()
    )
    yield "job", result.job


def _shared(
    group: list[Result], by_source: dict[str | None, dict[str, set[str]]], run: dict[str, set[str]]
) -> Iterator[str]:
    """Yields the axis values that set a group of failures apart.

    Values are worth naming if the same sources also ran with other values. A single device or
    dtype, or being compiled, is worth naming if anything in the run had another value.
    """
    each = [dict(_axes(result)) for result in group]
    sources = {result.source for result in group}
    for axis in each[0]:
        if all(axis in axes for axes in each):
            values = {axes[axis] for axes in each}
            others = set().union(*(by_source[source].get(axis, ()) for source in sources))
            if values == {"compiled"} or (len(values) == 1 and axis in ("device", "dtype")):
                others = run[axis]
            if values < others and len(values) <= _MOST_VALUES:
                yield " or ".join(sorted(values))
