"""A whole suite for an operator, from the operator, a reference and some samples."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch

from .._base.errors import UsageError
from .._compile import backends, explicit
from .._numerics.derivatives import outside_inference_mode
from .._numerics.precision import full_precision
from .._outcomes.evidence import NOTHING_COMPILED
from .._outcomes.tracebacks import add_note
from .._suites import given
from .._suites.framing import framed
from .._suites.operators.calls import Call
from .._suites.operators.oracle import Oracle
from .._suites.operators.registered import opcheck
from .._suites.operators.scale import Doubts, ScaleCheck
from .._suites.operators.trial import Trial
from .._suites.rules import Findings
from .._suites.sample import Sample
from .._values.compare import render
from .._variants.marks import never_compile
from .suite import SuiteTestCase

Check = Callable[[Trial], Findings]

_eager_only = never_compile("it checks the operator's own kernel")


class OperatorTestCase(SuiteTestCase):
    """Tests an operator against a reference. A subclass inherits the tests.

    The subclass gives `op`, `reference` and `samples`, and names its dtypes with `@dtypes`.

    Example:
        @dtypes(torch.float32, torch.bfloat16)
        class TestSilu(OperatorTestCase):
            op = torch.nn.functional.silu

            def reference(x):
                return x * x.sigmoid()

            def samples(self, device, dtype):
                yield (self.make_tensor(4, 33),)
    """

    __test__ = False

    op: Callable[..., Any]
    """The function under test. Like `reference`, it is never bound to `self`."""
    reference: Callable[..., Any]
    """A plain version of it, which takes the same arguments. It is never compiled."""
    reference_in_float64: bool = True
    """Whether the reference gets the samples in float64 on the CPU, or as they are."""
    differentiable: bool = True
    """If false, no test asks the operator for a gradient."""
    mutates: Sequence[int | str] = ()
    """The positions and keywords of the arguments that it is meant to change."""
    max_compiled_samples: int | None = 3
    """How many samples `test_same_when_compiled` takes, from first to last. `None` is all."""

    def samples(self, device: str, dtype: torch.dtype) -> Iterable[Sample | tuple[Any, ...]]:
        """Yields the arguments of each call, as a tuple or a `Sample`.

        Args:
            device, dtype: Those of the variant, which `self.make_tensor` uses by default.

        Example:
            yield Sample(self.make_tensor(4, 8), dim=1)
        """
        return ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name in ("op", "reference"):
            if inspect.isfunction(function := getattr(type(self), name, None)):
                setattr(self, name, function)  # What the instance holds is not bound.

    def test_matches_reference(self) -> None:
        if not self._ttk_check(Trial.matches_reference):
            raise UsageError(
                "The reference gave only None, NaN or empty tensors, so nothing was compared. "
                "Add a sample; for an operator that works in place, write mutates = (0,)."
            )

    def test_gradients(self) -> None:
        if not self.differentiable:
            self.skipTest("the suite has differentiable = False")
        if not self._ttk_check(Trial.gradients):
            self.skipTest("no sample has a derivative: that takes floating inputs and outputs")

    @_eager_only
    def test_noncontiguous_inputs(self) -> None:
        layouts = "transposed", "sliced", "narrowed", "channels_last"
        if not self._ttk_check(lambda trial: trial.in_layouts(layouts)):
            self.skipTest("no sample has a dense tensor of two elements or more")

    @_eager_only
    def test_storage_offset(self) -> None:
        if not self._ttk_check(lambda trial: trial.in_layouts(["offset"])):
            self.skipTest("no sample has a dense tensor with an element")

    @_eager_only
    def test_inputs_unchanged(self) -> None:
        if not self._ttk_check(Trial.inputs_unchanged):
            self.skipTest("no sample has a tensor that should stay as it is")

    @_eager_only
    def test_same_result_twice(self) -> None:
        self._ttk_check(Trial.same_result_twice)

    def test_same_when_compiled(self) -> None:
        check = partial(self._ttk_same_when_compiled, self._ttk_backend())
        if not self._ttk_check(check, self.max_compiled_samples, eager=True):
            self.skipTest(f"{NOTHING_COMPILED} in the operator")

    @never_compile("opcheck traces the operator itself")
    def test_opcheck(self) -> None:
        if not self._ttk_check(partial(opcheck, dtype=self.dtype)):
            self.skipTest("the operator calls nothing that is registered with torch.library")

    def _ttk_same_when_compiled(self, backend: str, trial: Trial) -> Findings:
        """Compares compiled with eager, and allows for rounding, since fused kernels round less."""
        if backend == backends.NOT_COMPILED:
            return []
        with explicit.from_scratch() as evidence:
            found = trial.same_as(explicit.compiled(framed(self.op), backend))
        return found if found or evidence.graphs else None

    def _ttk_check(self, check: Check, limit: int | None = None, *, eager: bool = False) -> bool:
        """Fails at the first sample with a finding. Returns whether any gave `check` work.

        With `eager`, the trials hold the operator as it is, even in a compiled variant.
        """

        def run() -> bool:
            was_checked, doubts = False, Doubts()
            for label, trial in self._ttk_trials(limit, eager, doubts):
                try:
                    found = check(trial)
                except Exception as error:
                    add_note(error, f"In {label}")
                    raise
                if found:
                    self.fail(f"{label}\n{render(found)}")
                was_checked |= found is not None
            for doubt in doubts.unsettled():
                text = f"{doubt.label}\n{render([doubt.mismatch])}"
                if doubt.is_beyond_the_dtype:
                    self.skipTest(f"no sample tells zero from right in this dtype: {text}")
                self.fail(text)
            return was_checked

        with full_precision(), outside_inference_mode() if self.differentiable else nullcontext():
            return bool(self._ttk_untraced(run))

    def _ttk_trials(
        self, limit: int | None, eager: bool, doubts: Doubts
    ) -> Iterator[tuple[str, Trial]]:
        samples = self._ttk_samples()
        with self._ttk_misuse_named():
            mutated = given.mutated_paths(samples, self.mutates)
            chosen = given.chosen(len(samples), limit)
        op = self.compile(framed(self.op)) if self._ttk_compiles and not eager else self.op
        for n in chosen:
            label = f"sample {n + 1} of {len(samples)}, {samples[n]!r}"
            yield label, self._ttk_trial(op, samples[n], mutated[n], doubts, label)

    def _ttk_samples(self) -> list[Sample]:
        yielded = self.samples(self.device, self.dtype)
        with self._ttk_misuse_named():
            for name in ("op", "reference"):
                given.checked_function(name, getattr(self, name, None))
            return given.checked_samples(yielded, self.device_type, self._ttk_variant.dtype)

    def _ttk_trial(
        self,
        op: Callable[..., Any],
        sample: Sample,
        mutated: Sequence[str],
        doubts: Doubts,
        label: str,
        *,
        sums_may_be_long: bool = False,
    ) -> Trial:
        reference, options = (
            Call(self._ttk_reference, sample, mutated),
            self._ttk_options(equal_nan=True),
        )
        return Trial(
            Call(op, sample, mutated),
            Oracle(reference, self.reference_in_float64, sums_may_be_long),
            options,
            self._ttk_exactly(),
            self.differentiable,
            ScaleCheck(options, doubts, label),
        )

    def _ttk_reference(self, /, *args: Any, **kwargs: Any) -> Any:
        with self.eager():
            return self.reference(*args, **kwargs)
