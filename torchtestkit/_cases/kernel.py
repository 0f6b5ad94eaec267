"""A stricter suite for an operator, which looks for the bugs that hand-written kernels have."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _devices
from .._numerics.derivatives import outside_inference_mode
from .._numerics.precision import full_precision
from .._outcomes.tracebacks import add_note
from .._suites import given
from .._suites.kernels import bounds, edges, overflow
from .._suites.kernels.explorer import Derive, Explorer, Failure
from .._suites.operators.scale import Doubts
from .._suites.operators.trial import Trial
from .._suites.sample import Sample
from .._values.compare import render
from .._variants.marks import never_compile, slow
from .operator import OperatorTestCase

_eager_only = never_compile("it checks the operator's own kernel")
_NO_EDGES = "no edge sample was tried: that takes dense tensors, and a reference that accepts them"


class KernelTestCase(OperatorTestCase):
    """An `OperatorTestCase` that also looks for memory errors, and tries awkward sizes and values.

    It takes the same `op`, `reference` and `samples`. It may state a `precondition`.

    Example:
        @dtypes(torch.float32, torch.bfloat16)
        class TestRowSum(KernelTestCase):
            op = torch.ops.my_library.row_sum

            def reference(x):
                return x.sum(-1)

            def precondition(x):
                return x.size(-1) % 8 == 0

            def samples(self, device, dtype):
                yield (self.make_tensor(4, 32),)
    """

    __test__ = False

    precondition: Callable[..., object] | None = None
    """A plain function of the operator's arguments, which says whether the kernel takes them."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.precondition = type(self).precondition  # What the instance holds is not bound.

    @_eager_only
    def test_stays_in_bounds(self) -> None:
        if not self._ttk_check(bounds.stays_in_bounds):
            self.skipTest("no sample or result has a dense tensor to put between bands")

    @_eager_only
    def test_edge_sizes(self) -> None:
        self._ttk_explore(edges.with_edge_sizes)

    @_eager_only
    def test_edge_values(self) -> None:
        self._ttk_explore(edges.with_edge_values)

    @_eager_only
    def test_broadcast_inputs(self) -> None:
        if not self._ttk_check(lambda trial: trial.when_broadcast(self._ttk_admits)):
            self.skipTest("no sample has a dense tensor that can be broadcast")

    @_eager_only
    def test_same_gradients_twice(self) -> None:
        if not self._ttk_check(Trial.same_gradients_twice):
            self.skipTest("no sample has a derivative, or the suite has differentiable = False")

    @_eager_only
    def test_precondition(self) -> None:
        """It is a skip that lists the edges which the precondition leaves out, if there are any."""
        explorer = self._ttk_explorer()
        for number, sample in enumerate(explorer.samples, 1):
            if not self._ttk_admits(sample):
                self.fail(f"The precondition refuses sample {number}, {sample!r}.")
        if self.precondition is None:
            self.skipTest("the suite has no precondition, so no edge is left out")
        if left_out := explorer.left_out():
            self.skipTest(f"the precondition leaves out: {'; '.join(left_out)}")

    @slow
    @_eager_only
    def test_index_overflow(self) -> None:
        explorer, free = self._ttk_explorer(), _devices.KNOWN[self.device_type].free_memory()
        for sample in explorer.samples:
            with full_precision():
                found = overflow.past_32_bits(sample, explorer, free)
            if found:
                self.fail(f"{sample!r}\n{render(found)}")
            if found is not None:
                return
        self.skipTest("no sample has a size of its own whose rows the reference treats apart")

    def _ttk_explore(self, derive: Derive) -> None:
        with full_precision(), outside_inference_mode():
            failure = self._ttk_explorer().first_failure(derive)
        if not isinstance(failure, Failure):
            if not failure:
                self.skipTest(_NO_EDGES)
            return
        heading = f"an edge of {failure.edge.source!r}, shrunk to {failure.edge.sample()!r}"
        advice = (
            f"To keep it, add to samples(): {failure.edge.as_code()}\n"
            "If the kernel need not take it, say so in the class's precondition."
        )
        if failure.error is not None:
            add_note(failure.error, f"In {heading}\n{advice}")
            raise failure.error
        self.fail(f"{heading}\n{render(failure.found)}\n{advice}")

    def _ttk_explorer(self) -> Explorer:
        samples = self._ttk_samples()

        def trial_for(sample: Sample) -> Trial:
            # An edge is no evidence about the user's samples, so its doubts are dropped.
            mutated = given.paths_in(sample, self.mutates)
            return self._ttk_trial(self.op, sample, mutated, Doubts(), "", sums_may_be_long=True)

        return Explorer(samples, trial_for, self._ttk_admits)

    def _ttk_admits(self, sample: Sample) -> bool:
        if self.precondition is None:
            return True
        with self._ttk_misuse_named():
            precondition = given.checked_function("precondition", self.precondition)
        return bool(precondition(*sample.args, **sample.kwargs))
