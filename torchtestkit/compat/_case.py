"""Defines the base class of migrated tests."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .._values.compare import Options, render
from .._variants.case import Case
from .._variants.expansion import Scope
from ._equality import Leniency
from ._helpers import set_rng_seed
from ._more_assertions import MoreAssertions, every_warning
from ._translation import translate

Message = str | Callable[[str], str] | None

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class TestCase(MoreAssertions):
    """Extends the kit's `TestCase` with the ids and the lenient assertions of PyTorch's class."""

    __test__ = False

    precision: float = 0
    """`assertEqual` uses at least this absolute tolerance."""
    rel_tol: float = 0
    """`assertEqual` uses at least this relative tolerance."""
    maxDiff = None

    def __init__(self, method_name: str = "runTest", methodName: str = "runTest") -> None:
        super().__init__(method_name if methodName == "runTest" else methodName)

    def setUp(self) -> None:
        super().setUp()
        set_rng_seed()  # Tests count on a fresh seed here, whatever their own `setUp` drew first.
        checks = torch.sparse.check_sparse_tensor_invariants
        self.addCleanup(checks.enable if checks.is_enabled() else checks.disable)
        checks.enable()

    def assertEqual(
        self,
        x: Any,
        y: Any,
        msg: Message = None,
        *,
        atol: float | None = None,
        rtol: float | None = None,
        equal_nan: bool = True,
        exact_dtype: bool = True,
        exact_device: bool = False,
        exact_layout: bool = False,
        exact_stride: bool = False,
        exact_is_coalesced: bool = False,
    ) -> None:
        """Compares numbers, arrays and tensors with one another, inside any containers.

        `exact_is_coalesced` is accepted and, as in PyTorch, has no effect.
        """
        defaults = Options(override=self._ttk_tolerance(), defaults=self._ttk_defaults)
        exact = map(bool, (exact_dtype, exact_device, exact_layout, exact_stride))
        floors = self.precision, self.rel_tol
        if found := Leniency(atol, rtol, floors, defaults, equal_nan, *exact).mismatches(x, y):
            text = render(found)
            if callable(msg):
                text = msg(text)
            elif msg is not None:
                text = f"{text}\n{msg}" if self.longMessage else msg
            raise self.failureException(text)

    def assertNotEqual(self, x: Any, y: Any, msg: Any = None, **options: Any) -> None:  # type: ignore[override]
        """Passes where `assertEqual` fails, even if only the dtypes differ."""
        try:
            self.assertEqual(x, y, **options)
        except self.failureException:
            return
        self.fail(self._formatMessage(msg, f"{x!r} and {y!r} are equal, within tolerance"))

    def assertEqualIgnoreType(self, *args: Any, **options: Any) -> None:
        self.assertEqual(*args, exact_dtype=False, **options)

    def assertEqualTypeString(self, x: torch.Tensor, y: torch.Tensor) -> None:
        self.assertEqual((x.device, x.dtype, x.is_sparse), (y.device, y.dtype, y.is_sparse))

    def assertExpectedInline(
        self,
        actual: object,
        expect: str,
        skip: int = 0,
        ignore_comments: bool = False,
        ignore_empty_lines: bool = False,
    ) -> None:
        """Compares the text of `actual`, without its colours."""

        def plain(text: str) -> str:
            lines = _COLOUR.sub("", text).split("\n")
            lines = [line for line in lines if line.strip() or not ignore_empty_lines]
            return "\n".join(n for n in lines if not (ignore_comments and n.lstrip()[:1] == "#"))

        # `expect` is passed on unchanged, since accepting looks for that literal in the source.
        text = plain(str(actual))
        super().assertExpectedInline(expect if text == plain(expect) else text, expect, skip + 1)

    def assertObjectIn(self, obj: object, iterable: Iterable[object]) -> None:
        self.assertTrue(any(item is obj for item in iterable), f"{obj!r} is none of the items")

    def assertNotWarn(self, callable: Callable[[], object], msg: str = "") -> None:
        with every_warning() as caught:
            callable()
        self.assertFalse([str(warning.message) for warning in caught], msg or None)

    @contextmanager
    def assertWarnsOnceRegex(self, category: type[Warning], regex: str = "") -> Iterator[None]:
        """Expects the block to warn, even with a warning that torch gives once per process."""
        with every_warning() as caught:
            yield
        given = [warning.message for warning in caught]
        if category not in map(type, given) or not any(re.match(regex, str(w)) for w in given):
            self.fail(f"Expected a {category.__name__} that matches {regex!r}; got {given}.")

    def compare_with_numpy(
        self,
        torch_fn: Callable[[torch.Tensor], torch.Tensor],
        np_fn: Callable[[Any], Any],
        tensor_like: Any,
        device: Any = None,
        dtype: torch.dtype | None = None,
        **options: Any,
    ) -> None:
        """The two functions must agree on the same values. numpy gets bfloat16 as float32."""
        tensor = torch.as_tensor(tensor_like, device=device, dtype=dtype)
        widened = tensor.dtype == torch.bfloat16
        expected = np_fn((tensor.float() if widened else tensor).numpy(force=True).copy())
        actual = torch_fn(tensor).cpu()
        if widened and actual.dtype == torch.bfloat16 and getattr(expected, "dtype", 0) == "f4":
            actual = actual.float()
        self.assertEqual(expected, actual, **options)

    @classmethod
    def _ttk_scope(cls) -> Scope:
        return dataclasses.replace(super()._ttk_scope(), amend=cls._ttk_translate)

    @classmethod
    def _ttk_translate(cls, case: Case) -> Case:
        return translate(cls, case)
