"""Implements `parametrize`, `dtypes` and their kin as axes that keep PyTorch's test ids."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from .._base.errors import UsageError
from .._base.kit_class import case_of
from .._variants import arguments
from .._variants.attach import Mark, Target, marks_on
from .._variants.axes import Axis, Choice, Dtypes, Parametrize, axis_over
from .._variants.case import Case
from .._variants.wrapping import Decorator, Test, preceded
from ._device_types import device_types, is_among

NO_DTYPE = "no dtype"
"""A variant with this parameter stands for a test that has no dtype on its device, and skips."""


class subtest:
    """Wraps one value of a `@parametrize`, to give that value a name or decorators of its own."""

    def __init__(
        self,
        arg_values: Any,
        name: str | None = None,
        decorators: Sequence[Decorator] | None = None,
    ) -> None:
        self.arg_values, self.name, self.decorators = arg_values, name, decorators or []


class parametrize(Parametrize):
    """Gives a test one variant per value. `name_fn` turns a variant's values into its id's text."""

    spelling = "@parametrize"

    def __init__(
        self, arg_str: str, arg_values: Iterable[Any], name_fn: Callable[..., str] | None = None
    ) -> None:
        names = tuple(filter(None, map(str.strip, arg_str.split(","))))
        values = arg_values if names else [()]
        super().__init__(names, [v if isinstance(v, subtest) else subtest(v) for v in values], None)
        self.name_fn = name_fn
        self.key = f"decorators for {arg_str}"
        """This extra parameter carries a subtest's decorators, until `translate` takes them."""

    def guard(self, test: Test) -> Test:
        def check(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            if not args[1:] and not kwargs.keys() >= set(self.names):
                raise UsageError(
                    f"{test.__qualname__}: @parametrize was not applied. Put "
                    "@instantiate_parametrized_tests from torchtestkit.compat on the class, and "
                    "give any decorator above the mark functools.wraps."
                )

        return preceded(test, check)

    def decorators(self, case: Case, template: str, given: dict[str, Any]) -> Sequence[Decorator]:
        """Returns this mark's decorators for `case`, a test of the class named `template`."""
        return case.variant.params.get(self.key, ())  # type: ignore[no-any-return]

    def _choices(self) -> Iterable[Choice]:
        for index, entry in enumerate(self.values):
            params = self._by_name(entry.arg_values)
            text = entry.name or self._text(index, params)
            yield f"_{text}" if text != "" else "", {**params, self.key: entry.decorators}

    def _by_name(self, given: Any) -> dict[str, Any]:
        try:
            return dict(zip(self.names, [given] if len(self.names) == 1 else given, strict=True))
        except (TypeError, ValueError):
            raise UsageError(
                f"@parametrize needs {len(self.names)} values for {','.join(self.names)}, "
                f"not {given!r}."
            ) from None

    def _text(self, index: int, params: Mapping[str, Any]) -> object:
        if self.name_fn is None:
            return "_".join(_default_text(index, name, value) for name, value in params.items())
        try:
            return self.name_fn(*params.values())
        except Exception as error:
            raise UsageError(f"name_fn raised {error!r} when it was given {params}.") from None


class swap(parametrize):
    """Gives a test one variant for each setting of `set_swap_module_params_on_conversion`."""

    spelling = "@swap"

    def __init__(self, swap_values: Iterable[bool | None]) -> None:
        super().__init__("", ())
        self.values = [subtest((), f"swap_{each}", [_swapping(each)]) for each in swap_values]
        self.key = "decorators for @swap"


@contextmanager
def _swapping(is_on: bool | None) -> Iterator[None]:
    before = torch.__future__.get_swap_module_params_on_conversion()
    torch.__future__.set_swap_module_params_on_conversion(before if is_on is None else is_on)
    try:
        yield
    finally:
        torch.__future__.set_swap_module_params_on_conversion(before)


def _default_text(index: int, name: str, value: Any) -> str:
    if isinstance(value, torch.dtype | torch.device):
        return str(value).removeprefix("torch.")
    if isinstance(value, int | float | str):
        return f"{name}_{str(value).replace('.', '_')}"
    if type(value).__name__ in ("OpInfo", "ModuleInfo"):
        return str(value.formatted_name)
    return f"{name}{index}"


@dataclass(eq=False)
class decorateIf(Mark):
    """Puts `decorator` on the variants whose keyword arguments `predicate_fn` accepts."""

    decorator: Decorator
    predicate_fn: Callable[[Mapping[str, Any]], object]

    spelling = "@decorateIf"

    def guard(self, test: Test) -> Test:
        return preceded(test)  # If this mark were not applied, the test would only run undecorated.


def dtype_suffix(dtypes: object) -> str:
    group = dtypes if isinstance(dtypes, list | tuple) else [dtypes] if dtypes else []
    return "".join(f"_{str(dtype).rpartition('.')[2]}" for dtype in group)


class DtypeLists(Dtypes):
    """Holds all of a test's `@dtypes` and `@dtypesIf...` by device type; the default is `all`.

    A tuple of dtypes stays in `Variant.dtype` only until `translate` makes it a parameter.
    """

    spelling = "@dtypes"

    def axis(self, device: str | None) -> Axis:
        if "all" not in self.by_device:
            raise UsageError("@dtypesIf... needs a @dtypes(...) for the other devices.")
        own = (kind for kind in self.by_device if is_among(device, [kind]))
        # An empty list is how a test opts out of a device. `translate` makes the empty tuple a
        # skip.
        return axis_over("dtype", self.by_device[next(own, "all")] or [()], dtype_suffix)

    def devices_named(self) -> Sequence[str]:
        return ()  # `dtypes` has checked the device types, against more types than the kit runs on.

    def guard(self, test: Test) -> Test:
        def check(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            if not args[1:] and not kwargs.keys() & {"dtype", "dtypes"} and self._is_lost(args):
                raise UsageError(
                    f"{test.__qualname__}: @dtypes was not applied. Pass the class to "
                    "instantiate_device_type_tests from torchtestkit.compat, and give any "
                    "decorator above the mark functools.wraps."
                )

        return preceded(test, check)

    def _is_lost(self, args: tuple[Any, ...]) -> bool:
        case = case_of(args[0]) if args else None
        return case is None or self not in case.source.marks


class dtypes:
    """Gives a test one variant per dtype, passed as `dtype`, or per tuple, passed as `dtypes`."""

    def __init__(self, *args: Any, device_type: str = "all") -> None:
        try:
            for entry in args:
                for dtype in entry if isinstance(entry, list | tuple) else [entry]:
                    arguments.dtype(dtype)
        except UsageError as error:
            raise UsageError(f"@dtypes {error}") from None
        if device_type != "all":
            device_types([device_type], "@dtypes")
        self.args, self.device_type = args, device_type

    def __call__(self, test: Target) -> Target:
        mark = next((mark for mark in marks_on(test) if isinstance(mark, DtypeLists)), None)
        if mark is None:
            return DtypeLists((), {self.device_type: self.args})(test)
        if self.device_type in mark.by_device:
            raise UsageError(
                f'{test.__qualname__}: two decorators list the dtypes for "{self.device_type}". '
                "Keep one."
            )
        mark.by_device = {**mark.by_device, self.device_type: self.args}
        return test
