"""Holds the less common methods of PyTorch's `TestCase`."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from .. import _expect
from .._base.garbage_collector import collector_paused
from .._cases import common
from ._helpers import DeterministicGuard

_ALERT = "does not have a deterministic implementation"
_ONNX_VERSION = re.compile(r'producer_version: "[0-9.]*"')


class MoreAssertions(common.TestCase):
    __test__ = False

    def assertExpected(self, s: str, subname: str | None = None) -> None:
        """Compares `s` with the file `expect/Class.test-subname.expect`, beside the test's file."""
        if not isinstance(s, str):
            raise TypeError(f"assertExpected takes a string, not {type(s).__name__}.")
        test = self._testMethodName
        test = test.removesuffix("_compiled") if self._ttk_compiles else test
        name = "-".join(filter(None, [f"{type(self).__qualname__}.{test}", subname]))
        folder = Path(str(sys.modules[type(self).__module__].__file__)).resolve().parent
        file = folder / "expect" / f"{name}.expect"
        s = _ONNX_VERSION.sub('producer_version: "CURRENT_VERSION"', s)
        if _expect.is_accepting() and not self._ttk_compiles:  # Both variants share the file.
            file.parent.mkdir(exist_ok=True)
            file.write_text(s, encoding="utf-8")
        advice = f"EXPECTTEST_ACCEPT=1 writes the output to {file}."
        if not file.exists():
            raise RuntimeError(f"There is no expected output. {advice} The output is:\n{s}")
        self.assertMultiLineEqual(file.read_text(encoding="utf-8"), s, advice)

    def assertExpectedStripMangled(self, s: str, subname: str | None = None) -> None:
        self.assertExpected(re.sub("__torch__[^ ]+", "", s), subname)

    def assertExpectedRaises(
        self, exc_type: Any, callable: Any, *args: Any, subname: str | None = None, **kwargs: Any
    ) -> None:
        with self.assertRaises(exc_type) as caught:
            callable(*args, **kwargs)
        self.assertExpected(str(caught.exception), subname)

    def assertEqualBroadcasting(self, x: Any, y: Any, *args: Any, **options: Any) -> None:
        if not isinstance(y, torch.Tensor):
            y = torch.ones_like(x) * (torch.tensor(y) if isinstance(y, Iterable) else y)
        self.assertEqual(x, y, *args, **options)

    def assertGreaterAlmostEqual(
        self, first: Any, second: Any, places: Any = None, msg: Any = None, delta: Any = None
    ) -> None:
        if not first >= second:
            self.assertAlmostEqual(first, second, places, msg, delta)

    def assertNoUnraisable(self, callable: Any, *args: Any, **kwargs: Any) -> None:
        """The call must raise nothing where Python cannot pass it on, as in a `__del__`."""
        seen: list[Any] = []
        with collector_paused(), mock.patch.object(sys, "unraisablehook", seen.append):
            callable(*args, **kwargs)
        self.assertFalse([each.exc_value for each in seen])

    def assertLogs(self, logger: Any = None, *args: Any, **kwargs: Any) -> Any:
        return super().assertLogs(logger or "torch", *args, **kwargs)

    def assertNoLogs(self, logger: Any = None, *args: Any, **kwargs: Any) -> Any:
        return super().assertNoLogs(logger or "torch", *args, **kwargs)

    def assertLeaksNoCudaTensors(self, name: str | None = None) -> AbstractContextManager[None]:
        return self.assertNoLeaks()

    def wrap_with_cuda_memory_check(self, method: Callable[[], object]) -> Callable[[], None]:
        def checked() -> None:
            with self.assertLeaksNoCudaTensors():
                method()

        return checked

    def check_nondeterministic_alert(
        self, fn: Callable[[], object], caller_name: str, should_alert: bool = True
    ) -> None:
        """In deterministic mode `fn` must raise, or with `warn_only` warn, if `should_alert`."""
        pattern = f"{caller_name} {_ALERT}, but you set"
        if should_alert:
            with DeterministicGuard(True), self.assertRaisesRegex(RuntimeError, pattern):
                fn()
        else:
            with DeterministicGuard(True):
                fn()
        with DeterministicGuard(True, warn_only=True), every_warning() as caught:
            fn()
        given = [str(warning.message) for warning in caught]
        has_warned = any(re.search(pattern, text) for text in given)
        self.assertTrue(has_warned == bool(should_alert), f"With warn_only, it warned {given}.")

    def compare_with_reference(
        self, torch_fn: Any, ref_fn: Any, sample_input: Any, **options: Any
    ) -> None:
        """`torch_fn` on an operator's sample must agree with `ref_fn` on the sample as arrays."""
        pairs = (torch_fn, sample_input), (ref_fn, sample_input.numpy())
        actual, expected = (fn(given.input, *given.args, **given.kwargs) for fn, given in pairs)
        self.assertEqual(actual, expected, **options)

    def safeToDense(self, t: torch.Tensor) -> torch.Tensor:
        return (t.coalesce() if t.is_sparse else t).to_dense()

    @staticmethod
    def run_process_no_exception(code: str, env: Any = None) -> tuple[bytes, bytes]:
        """Runs `code` in a new interpreter, and returns its standard output and standard error."""
        ended = subprocess.run([sys.executable, "-c", code], capture_output=True, env=env)
        return ended.stdout, ended.stderr

    @classmethod
    def runWithPytorchAPIUsageStderr(cls, code: str) -> str:
        env = {name: value for name, value in os.environ.items() if name != "CI"}
        return cls.run_process_no_exception(code, env | {"PYTORCH_API_USAGE_STDERR": "1"})[
            1
        ].decode()


@contextmanager
def every_warning() -> Iterator[list[warnings.WarningMessage]]:
    """Records all warnings, even those that torch gives only once in a process."""
    before = torch.is_warn_always_enabled()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.set_warn_always(True)
        try:
            yield caught
        finally:
            torch.set_warn_always(before)
