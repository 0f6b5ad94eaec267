"""Defines the marks that users write. Each mark goes on a method or a class, in any order."""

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
    """Says which variants a rule applies to. Every condition that is given must hold.

    Attributes:
        device: One device type or several, such as `"cuda"`.
        dtype: One dtype or several.
        compiled: True for the compiled variants, or false for the eager variants.
        world_size: One number of ranks or several.
        torch: A comparison that torch's version must satisfy, such as `"<2.9"`.
        when: Takes the `Variant` when the test's turn comes, and returns whether the rule applies.
    """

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
    if inspect.isclass(value):  # `@dtypes(float)` has a wrong argument, not a missing one.
        return value.__module__.partition(".")[0] not in ("builtins", "numpy", "torch")
    return inspect.isfunction(value)


@_takes_arguments
def parametrize(
    names: str | Iterable[str],
    values: Iterable[Any],
    ids: Iterable[str | None] | Callable[[Any], str | None] | None = None,
) -> Mark:
    """Gives a test one variant for each value, and passes the value by keyword.

    Args:
        names: The parameter's name, or several names as in `"a,b"`.
        values: The values. With several names, each value is a tuple with an item for each name.
        ids: The text of each value in the test's id: a list of names, or a function of the value.

    Example:
        @parametrize("rows,columns", [(1, 1), (2, 3)], ids=["square", "wide"])
        def test_size(self, rows, columns):
            self.assertEqual(torch.ones(rows, columns).numel(), rows * columns)
    """
    split = checked.parameter_names(names)
    listed = checked.parameter_values(values, split)
    return Parametrize(split, listed, checked.parameter_ids(ids, values, len(listed)))


@_takes_arguments
def dtypes(*everywhere: Dtype | Iterable[Dtype], **by_device: Dtype | Iterable[Dtype]) -> Mark:
    """Gives a test one variant for each dtype, which the test may take as the argument `dtype`.

    Args:
        everywhere: Dtypes, or groups of dtypes such as `FLOATING`.
        by_device: Replaces the list on one device type, as in `cuda=LOW_PRECISION`.

    Example:
        @dtypes(torch.float32, torch.float64, cuda=FLOATING)
        def test_sum(self, device, dtype):
            self.assertEqual(torch.ones(3, device=device, dtype=dtype).sum().item(), 3.0)
    """
    return Dtypes(
        checked.each(checked.dtype, everywhere),
        {device: checked.each(checked.dtype, group) for device, group in by_device.items()},
    )


@_takes_arguments
def devices(*types: str | Iterable[str]) -> Mark:
    """Limits a test of a `DeviceTestCase` to some device types.

    If the run has none of these types, the test is reported as skipped.

    Args:
        types: The device types, such as `"cuda"`.

    Example:
        @devices("cuda", "xpu")
        def test_leaves_the_host(self, device):
            self.assertFalse(torch.ones(1, device=device).is_cpu)
    """
    return Devices(checked.each(checked.device, types))


@_takes_arguments
def world_sizes(*sizes: int | Iterable[int]) -> Mark:
    """Gives a test of a `MultiProcessTestCase` one variant for each number of ranks.

    Args:
        sizes: The numbers of ranks, which replace the class's `world_size`.

    Example:
        @world_sizes(1, 2)
        def test_group(self):
            self.assertEqual(dist.get_world_size(), self.world_size)
    """
    return WorldSizes(checked.each(checked.count, sizes))


def slow(test: Target) -> Target:
    """Skips a test unless `PYTORCH_TEST_WITH_SLOW` or `PYTORCH_TEST_SKIP_FAST` is on.

    Args:
        test: The test method or class. Write this mark without parentheses.

    Example:
        @slow
        def test_training_converges(self): ...
    """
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
    """Skips the variants whose requirements this machine does not meet when the test runs.

    `device_count` and `capability` do not apply to CPU variants.

    Args:
        torch: A comparison that torch's version must satisfy, such as `">=2.9"`.
        device_count: The least number of accelerators.
        capability: The least compute capability, such as `(8, 0)`.
        dtype: One dtype or several that the device must support.
        memory: The least free memory on the device, in bytes or as in `"8GB"`.
        module: One module or several that must be installed.
        backend: One collective backend or several that torch must have, such as `"nccl"`.

    Example:
        @requires(module="triton", memory="8GB")
        def test_large_kernel(self): ...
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
    """Skips the variants that meet every condition, or all variants if there is no condition.

    Args:
        reason: Why the variants are skipped. Runners show this text.
        where: The conditions: `device`, `dtype`, `compiled`, `world_size`, `torch` or `when`.

    Example:
        @skip("has no half-precision FFT", device="cpu", dtype=torch.float16)
        @dtypes(torch.float16, torch.float32)
        def test_fft(self, device, dtype): ...
    """
    return Skip(checked.where(where), checked.reason(reason))


@_takes_arguments
def xfail(
    reason: str,
    raises: type[BaseException] | tuple[type[BaseException], ...] | None = None,
    match: str | re.Pattern[str] | None = None,
    **where: Unpack[Conditions],
) -> Mark:
    """Expects a test's body to fail in the variants that meet every condition.

    If such a variant passes, the kit reports a failure, so that the mark gets removed.

    Args:
        reason: Why the variants fail.
        raises: The exception class, or classes, that the failure must have.
        match: A regular expression that must be found in the exception's text.
        where: The conditions: `device`, `dtype`, `compiled`, `world_size`, `torch` or `when`.

    Example:
        @xfail("integers have no mean", raises=RuntimeError, dtype=torch.int64)
        @dtypes(torch.float32, torch.int64)
        def test_mean(self, device, dtype):
            torch.ones(2, device=device, dtype=dtype).mean()
    """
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
    """Replaces `assertEqual`'s default tolerances for floating and complex values.

    Args:
        atol: The absolute tolerance. Give `atol`, `rtol` or both.
        rtol: The relative tolerance.
        where: The conditions: `device`, `dtype`, `compiled`, `world_size`, `torch` or `when`.

    Example:
        @tolerance(atol=1e-2)
        def test_roughly_pi(self):
            self.assertEqual(torch.tensor(22 / 7), torch.tensor(torch.pi))
    """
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
    """Fails a test that runs too long, and shows the stacks of where the test was.

    Args:
        seconds: The limit for each variant, which beats `TORCHTESTKIT_TIMEOUT`.

    Example:
        @timeout(30)
        def test_loader_finishes(self): ...
    """
    if not checked.amount(seconds, "seconds"):
        raise UsageError("needs more than 0 seconds.")
    return Timeout(Where(), seconds)


def isolated(test: Target) -> Target:
    """Runs each variant of a test, with its fixtures, in a fresh process of its own.

    Args:
        test: The test method or class. Write this mark without parentheses.

    Example:
        @isolated
        def test_that_changes_the_process_for_good(self): ...
    """
    return _spelt("isolated", Isolated())(test)


def sequential(test: Target) -> Target:
    """Keeps a test from overlapping any other kit test of the run, under xdist or `run -j`.

    Args:
        test: The test method or class. Write this mark without parentheses.

    Example:
        @sequential
        def test_that_fills_the_gpu(self): ...
    """
    return _spelt("sequential", Sequential())(test)


def always_compile(test: Target) -> Target:
    """Gives a test a compiled variant, whatever `TORCHTESTKIT_COMPILE` says.

    That variant fails if it captures no graph.

    Args:
        test: The test method or class. Write this mark without parentheses.

    Example:
        @always_compile
        def test_doubling(self):
            self.assertEqual(torch.ones(2) * 2, torch.full((2,), 2.0))
    """
    return _spelt("always_compile", Compilation(always=True))(test)


@_takes_arguments
def never_compile(reason: str) -> Mark:
    """Gives a test no compiled variant, whatever `TORCHTESTKIT_COMPILE` says.

    Args:
        reason: Why not. A run with only compiled variants skips the test with this text.

    Example:
        @never_compile("counts the calls of a Python hook")
        def test_hooks(self): ...
    """
    return Compilation(always=False, reason=checked.reason(reason))


@_takes_arguments
def known_not_to_work_with_torch_compile(reason: str) -> Mark:
    """Expects the compiled variant of a test to fail, and reports a failure if it passes.

    This mark is short for `@xfail(reason, compiled=True)`, so it adds no compiled variant.

    Args:
        reason: Why the compiled variant fails.

    Example:
        @known_not_to_work_with_torch_compile("the hook runs twice when compiled")
        def test_hook_runs_once(self): ...
    """
    return Xfail(Where(compiled=True), checked.reason(reason))
