"""Gives each case that the kit expanded the id, arguments and decorators that it had in PyTorch."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

from .._base.errors import UsageError
from .._variants.attach import Mark, marks_on
from .._variants.axes import Dtypes
from .._variants.case import Case, Obstacle
from .._variants.wrapping import Decorator, preceded
from ._axes import NO_DTYPE, decorateIf, dtype_suffix, parametrize

_OF_A_DEVICE = {"device", "devices", "dtype", "dtypes"}


@dataclass(eq=False)
class TakesAllDevices(Mark):
    """Marks a test that gets every device of its type, as the list `devices`."""

    def guard(self, test: Any) -> Any:
        return preceded(test)


def is_parametrized(marks: Sequence[Mark]) -> bool:
    return any(isinstance(mark, parametrize | decorateIf) for mark in marks)


def translate(cls: Any, case: Case) -> Case:
    source, variant = case.source, case.variant
    if (isinstance(variant.dtype, tuple) and not variant.dtype) or NO_DTYPE in variant.params:
        nothing = Obstacle(f"lists no dtype for {variant.device}", is_error=False)
        return replace(case, variant=replace(variant, dtype=None), obstacle=nothing)

    carriers = {mark.key for mark in source.marks if isinstance(mark, parametrize)}
    params = {name: value for name, value in variant.params.items() if name not in carriers}
    keywords = [name for name in case.keywords if name != "device" or variant.device is None]
    if isinstance(variant.dtype, list | tuple):
        params["dtypes"], variant = variant.dtype, replace(variant, dtype=None)
        keywords = [*(name for name in keywords if name != "dtype"), "dtypes"]
    taken = inspect.signature(source.function).parameters
    if variant.device is not None and ("device" in taken or "devices" in taken):
        if source.nearest(TakesAllDevices):
            params["devices"] = cls.get_all_devices()
            keywords.append("devices")
        else:
            params["device"] = cls.get_primary_device()
            keywords.append("device")

    given = {**({"dtype": variant.dtype} if variant.dtype else {}), **params}
    variant = replace(variant, params=MappingProxyType(params))
    translated = Case(_name(cls, case, keywords), variant, source, tuple(keywords))
    return decorated(translated, _decorators(cls, case, given))


def _name(cls: Any, case: Case, keywords: Sequence[str]) -> str:
    source, variant = case.source, case.variant
    ending = "_compiled" if variant.compiled else ""
    name = case.name.removesuffix(ending)
    if variant.device is None:
        if name == source.name and is_parametrized(source.marks):
            name += "_"
    elif source.name not in vars(cls._ttk_template) and not _OF_A_DEVICE & {*keywords}:
        name = name.removesuffix(f"_{variant.device}")  # An inherited test kept its name.
    elif not source.nearest(Dtypes):
        name += dtype_suffix(variant.params.get("dtypes", variant.params.get("dtype")))
    return name + ending


def _decorators(cls: Any, case: Case, given: dict[str, Any]) -> list[Decorator]:
    """Returns the decorators that the marks give to `case` alone, innermost first."""
    template = (getattr(cls, "_ttk_template", None) or cls).__name__
    found: list[Decorator] = []
    for mark in reversed(case.source.marks):
        if isinstance(mark, parametrize):
            found += mark.decorators(case, template, given)
        elif isinstance(mark, decorateIf):
            try:
                found += [mark.decorator] if mark.predicate_fn(given) else []
            except Exception as error:
                raise UsageError(f"@decorateIf raised {error!r} for {given}.") from None
    return found


def decorated(case: Case, decorators: Sequence[Decorator]) -> Case:
    """Returns `case` with its own decorated function, and any marks that the decorators bring."""
    if not decorators:
        return case
    source = case.source
    function = preceded(source.function)  # `unittest.expectedFailure` writes on what it is given.
    for decorator in decorators:
        function = decorator(function)
    own, *others = source.levels
    levels = [[*(mark for mark in marks_on(function) if mark not in own), *own], *others]
    return replace(case, source=replace(source, function=function, levels=levels, is_amended=True))
