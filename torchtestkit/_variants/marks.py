"""The marks that users write. Each goes on a method or a class, in any order."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ParamSpec, TypedDict

from torch import dtype as Dtype

from .._base.errors import UsageError
from . import arguments as checked
from .attach import Mark, Target
from .axes import Compilation, Devices, Dtypes, Parametrize, WorldSizes
from .rules import (
    Isolated,
    Misuse,
    Requires,
    Sequential,
    Skip,
    Slow,
    Timeout,
    Tolerance,
    Where,
    Xfail,
)
from .variant import Variant

if TYPE_CHECKING:
    from typing_extensions import Unpack

P = ParamSpec("P")


class Conditions(TypedDict, total=False):
    """Which variants a rule applies to. Every condition that is given must hold."""

    device: str | Iterable[str]
    dtype: Dtype | Iterable[Dtype]
    compiled: bool
    world_size: int | Iterable[int]
    torch: str
    when: Callable[[Variant], object]


def _spelt(name: str, mark: Mark) -> Mark:
    mark.spelling = f"@{name}"
    return mark


def _takes_arguments(build: Callable[P, Mark]) -> Callable[P, Mark]:
    name = build.__name__

    @functools.wraps(build)
    def factory(*args: P.args, **kwargs: P.kwargs) -> Mark:
        if len(args) == 1 and not kwargs and _is_test(args[0]):
            # Left alone, the mark would take the test's place, and the test would vanish.
            test = getattr(args[0], "__qualname__", "")
            raise UsageError(f"{test}: @{name} needs arguments. Write @{name}(...).")
        try:
            try:
                inspect.signature(build).bind(*args, **kwargs)
            except TypeError as error:
                known = ", ".join(inspect.signature(build).parameters)
                raise UsageError(f"was called wrongly: {error}. It takes: {known}.") from None
            return _spelt(name, build(*args, **kwargs))
        except UsageError as error:
            return _spelt(name, Misuse(str(error)))

    return factory


def _is_test(value: object) -> bool:
    if inspect.isclass(value):  # `@dtypes(float)` is a wrong argument, not a missing one.
        return value.__module__.partition(".")[0] not in ("builtins", "numpy", "torch")
    return inspect.isfunction(value)


@_takes_arguments
def parametrize(
    names: str | Iterable[str],
    values: Iterable[Any],
    ids: Iterable[str | None] | Callable[[Any], str | None] | None = None,
) -> Mark:
    """One variant per value, passed by keyword. With `"a,b"`, each value is a pair.

    `ids` gives the values their text in the test id: one name each, or a function of the value.
    """
    split = checked.parameter_names(names)
    listed = checked.parameter_values(values, split)
    return Parametrize(split, listed, checked.parameter_ids(ids, values, len(listed)))


@_takes_arguments
def dtypes(*everywhere: Dtype | Iterable[Dtype], **by_device: Dtype | Iterable[Dtype]) -> Mark:
    """One variant per dtype. A keyword such as `cuda=(...)` replaces the list on that device."""
    return Dtypes(
        checked.each(checked.dtype, everywhere),
        {device: checked.each(checked.dtype, group) for device, group in by_device.items()},
    )


@_takes_arguments
def devices(*types: str | Iterable[str]) -> Mark:
    """Variants on these device types alone."""
    return Devices(checked.each(checked.device, types))


@_takes_arguments
def world_sizes(*sizes: int | Iterable[int]) -> Mark:
    """One variant of a multi-process test per number of ranks."""
    return WorldSizes(checked.each(checked.count, sizes))


def slow(test: Target) -> Target:
    """Skipped unless `PYTORCH_TEST_WITH_SLOW` is on."""
    return _spelt("slow", Slow(Where()))(test)


@_takes_arguments
def requires(
    *,
    torch: str | None = None,
    device_count: int | None = None,
    capability: tuple[int, int] | None = None,
    dtype: Dtype | Iterable[Dtype] = (),
    memory: str | int | None = None,
    module: str | Iterable[str] = (),
    backend: str | Iterable[str] = (),
) -> Mark:
    """Skipped where a need is not met, as checked when the test runs.

    `device_count` and `capability` do not apply to CPU variants.
    """
    needs = Requires(
        Where(),
        None if torch is None else checked.version_specifier(torch),
        None if device_count is None else checked.count(device_count),
        None if capability is None else checked.capability(capability),
        checked.each(checked.dtype, dtype),
        None if memory is None else checked.size_in_bytes(memory),
        checked.each(checked.name, module),
        checked.each(checked.name, backend),
    )
    if not any((torch, device_count, capability, needs.dtypes, memory, module, backend)):
        raise UsageError('names no need. Write one, as in @requires(module="triton").')
    return needs


@_takes_arguments
def skip(reason: str, **where: Unpack[Conditions]) -> Mark:
    """Skips the variants that meet the conditions."""
    return Skip(checked.where(where), checked.reason(reason))


@_takes_arguments
def xfail(
    reason: str,
    raises: type[BaseException] | tuple[type[BaseException], ...] | None = None,
    match: str | re.Pattern[str] | None = None,
    **where: Unpack[Conditions],
) -> Mark:
    """The body must fail in the variants that meet the conditions: a pass is a failure."""
    return Xfail(
        checked.where(where),
        checked.reason(reason),
        None if raises is None else checked.each(checked.exception_type, raises),
        None if match is None else checked.pattern(match),
    )


@_takes_arguments
def tolerance(
    *, atol: float | None = None, rtol: float | None = None, **where: Unpack[Conditions]
) -> Mark:
    """Replaces `assertEqual`'s default tolerances for floating and complex values."""
    conditions = checked.where(where)
    if atol is None and rtol is None:
        raise UsageError("needs atol=, rtol= or both.")
    return Tolerance(
        conditions,
        None if atol is None else checked.amount(atol, "atol"),
        None if rtol is None else checked.amount(rtol, "rtol"),
    )


@_takes_arguments
def timeout(seconds: float) -> Mark:
    """Fails the test, with stacks, if it takes longer. Beats `TORCHTESTKIT_TIMEOUT`."""
    if not checked.amount(seconds, "seconds"):
        raise UsageError("needs more than 0 seconds.")
    return Timeout(Where(), seconds)


def isolated(test: Target) -> Target:
    """Runs, with its fixtures, in a fresh process of its own."""
    return _spelt("isolated", Isolated())(test)


def sequential(test: Target) -> Target:
    """Never overlaps another kit test of the same run, across pytest-xdist's workers too."""
    return _spelt("sequential", Sequential())(test)


def always_compile(test: Target) -> Target:
    """Has a compiled variant whatever `TORCHTESTKIT_COMPILE` says. It must capture a graph."""
    return _spelt("always_compile", Compilation(always=True))(test)


@_takes_arguments
def never_compile(reason: str) -> Mark:
    """Has no compiled variant."""
    return Compilation(always=False, reason=checked.reason(reason))


@_takes_arguments
def known_not_to_work_with_torch_compile(reason: str) -> Mark:
    """The compiled variant must fail: a pass is a failure."""
    return Xfail(Where(compiled=True), checked.reason(reason))
