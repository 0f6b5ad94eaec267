"""Implements `@ops` and `@skipOps`, for the entries of torch's operator database."""

from __future__ import annotations

import enum
import unittest
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from .._base.errors import UsageError
from .._variants.attach import Mark
from .._variants.axes import Choice
from .._variants.case import Case
from .._variants.wrapping import Decorator, Test, preceded
from ._entries import OverEntries, in_order
from .common_dtype import get_all_dtypes

_PREFERRED = """
    float32 float64 complex64 complex128 float16 bfloat16 int64 int32 int16 int8 uint8 bool
    float8_e4m3fn float8_e5m2
    """.split()  # noqa: SIM905
"""Where any one dtype will do, PyTorch takes the first of these that the operator supports."""


class OpDTypes(enum.Enum):
    """Says with which of an operator's dtypes `@ops` runs a test."""

    supported = 0
    unsupported = 1
    supported_backward = 2
    unsupported_backward = 3
    any_one = 4
    none = 5
    any_common_cpu_cuda_one = 6


class ops(OverEntries):
    """Gives a test one variant for each operator and dtype, passed as `op` and `dtype`."""

    spelling = "@ops"

    def __init__(
        self,
        op_list: Iterable[Any],
        *,
        dtypes: OpDTypes | Sequence[torch.dtype] = OpDTypes.supported,
        allowed_dtypes: Iterable[torch.dtype] | None = None,
        skip_if_dynamo: bool = True,
    ) -> None:
        # A file may take `OpDTypes` from a module that still has torch's, so members go by name.
        self.dtypes = OpDTypes[dtypes.name] if isinstance(dtypes, enum.Enum) else dtypes
        if not isinstance(self.dtypes, OpDTypes | Collection) or isinstance(dtypes, str):
            raise UsageError(f"@ops got dtypes={dtypes!r}. Give an OpDTypes, or a list of dtypes.")
        self.allowed = None if allowed_dtypes is None else set(allowed_dtypes)
        names = "op" if self.dtypes is OpDTypes.none else "op,dtype"
        super().__init__(names, op_list, skip_if_dynamo)

    def variants(self, entry: Any, device: str) -> Iterator[Choice]:
        for dtype in in_order(self._dtypes_of(entry, device), self.allowed):
            yield entry.formatted_name, {} if dtype is None else {"dtype": dtype}

    def _dtypes_of(self, op: Any, device: str) -> Iterable[torch.dtype | None]:
        match self.dtypes:
            case OpDTypes.none:
                return [None]
            case OpDTypes.supported:
                return {*op.supported_dtypes(device)}
            case OpDTypes.supported_backward:
                return {*op.supported_backward_dtypes(device)}
            case OpDTypes.unsupported:
                return {*get_all_dtypes()} - {*op.supported_dtypes(device)}
            case OpDTypes.unsupported_backward:
                return {*get_all_dtypes()} - {*op.supported_backward_dtypes(device)}
            case OpDTypes.any_one:
                forward = {*op.supported_dtypes(device)}
                return _any_one(forward & {*op.supported_backward_dtypes(device)} or forward)
            case OpDTypes.any_common_cpu_cuda_one:
                return _any_one({*op.dtypes} & {*op.dtypesIfCUDA})
        return self.dtypes

    def decorators(self, case: Case, template: str, given: dict[str, Any]) -> Sequence[Decorator]:
        op, variant = given["op"], case.variant
        found = list(super().decorators(case, template, given))
        for mark in case.source.marks:
            if isinstance(mark, skipOps):
                found += mark.decorators(op.full_name, variant.device, variant.dtype)
        # torch's own `skipOps`, which its database module also offers, writes this attribute.
        for info in getattr(case.source.function, "_op_overrides", {}).get(op.full_name, ()):
            if info.is_active(info.cls_name, info.test_name, variant.device, variant.dtype, given):
                found += info.decorators
        if rules := getattr(case.source.function, "sample_skips_and_xfails", None):
            own = [rule for rule in rules if rule.op_match_fn(variant.device, op)]
            found.append(lambda test: _with_rules_for_samples(test, own))
        return found


def _any_one(dtypes: Collection[torch.dtype]) -> list[torch.dtype]:
    return [dtype for name in _PREFERRED if (dtype := getattr(torch, name)) in dtypes][:1]


def _with_rules_for_samples(test: Test, rules: Sequence[object]) -> Test:
    vars(test)["sample_skips_and_xfails"] = rules  # torch's generators read them there.
    return test


class _Exception(NamedTuple):
    """Names the variants of one operator that are skipped, or are expected to fail."""

    op_name: str
    variant_name: str
    device_type: str | None
    dtypes: Collection[torch.dtype] | None
    expected_failure: bool


def skip(
    op_name: str, variant_name: str = "", *, device_type: str | None = None, dtypes: Any = None
) -> _Exception:
    return _Exception(op_name, variant_name, device_type, dtypes, expected_failure=False)


def xfail(
    op_name: str, variant_name: str = "", *, device_type: str | None = None, dtypes: Any = None
) -> _Exception:
    return _Exception(op_name, variant_name, device_type, dtypes, expected_failure=True)


@dataclass(eq=False)
class skipOps(Mark):
    """Skips some operators of a test's `@ops`, or expects them to fail.

    An item is what `skip` or `xfail` returns, a tuple of the same fields, or an object that has a
    `decorator` in place of the last field.
    """

    to_skip: Iterable[Any]

    spelling = "@skipOps"

    def __post_init__(self) -> None:
        self._by_name: dict[str, list[Any]] = {}
        for item in self.to_skip:
            try:
                named = item if hasattr(item, "op_name") else _Exception(*item)
            except TypeError:
                raise UsageError(f'@skipOps got {item!r}. Write skip("add").') from None
            name = ".".join(filter(None, [named.op_name, named.variant_name]))
            self._by_name.setdefault(name, []).append(named)

    def guard(self, test: Test) -> Test:
        return preceded(test)

    def decorators(self, op: str, device: str | None, dtype: object) -> Iterator[Decorator]:
        for item in self._by_name.get(op, ()):
            if item.device_type in (None, device) and (item.dtypes is None or dtype in item.dtypes):
                if hasattr(item, "decorator"):
                    yield item.decorator
                elif item.expected_failure:
                    yield unittest.expectedFailure
                else:
                    yield unittest.skip("is listed in @skipOps")
