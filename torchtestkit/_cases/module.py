"""A whole suite for a module, from a way to build it and some samples."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, Literal

import torch

from .._numerics.stored import inexact_in
from .._suites import given
from .._suites.modules import batches, bounds, calling, compiling, learning, moving, saving
from .._suites.modules.building import Builder
from .._suites.modules.trial import Trial
from .._suites.rules import Rule
from .._suites.sample import Sample
from .._variants.marks import never_compile
from .suite import SuiteTestCase

_eager_only = never_compile("test_same_when_compiled compiles the module")


class ModuleTestCase(SuiteTestCase):
    """Holds a module to the rules that PyTorch's tools rely on. A subclass inherits the tests.

    The subclass gives `make_module` and `samples`. It may name dtypes with `@dtypes`, and turn off
    a rule that does not fit with `exemptions`.

    Example:
        class TestBlock(ModuleTestCase):
            def make_module(self):
                return torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.Dropout())

            def samples(self, device, dtype):
                yield (self.make_tensor(3, 8),)
    """

    __test__ = False

    batch_dim: int | Literal["auto"] | None = "auto"
    """The dimension of a sample's first tensor along which its examples lie, or `None` if there is
    no batch. By default it is 0, or 1 for a module whose own `batch_first` is false."""
    max_compiled_samples: int | None = 2
    """How many samples the tests that compile or export take, from first to last. `None` is all."""

    def make_module(self) -> torch.nn.Module:
        """Builds a new module on torch's default device. The suite moves and casts it.

        Example:
            return torch.nn.Linear(8, 4)
        """
        return None  # type: ignore[return-value]

    def samples(self, device: str, dtype: torch.dtype) -> Iterable[Sample | tuple[Any, ...]]:
        """Yields the arguments of each call, as a tuple or a `Sample`.

        Args:
            device, dtype: Those of the variant, which `self.make_tensor` uses by default.

        Example:
            yield Sample(self.make_tensor(3, 8), mask=None)
        """
        return ()

    @_eager_only
    def test_to_moves_everything(self) -> None:
        self._ttk_check(moving.to_moves_everything)

    @_eager_only
    def test_matches_higher_precision(self) -> None:
        self._ttk_check(moving.matches_higher_precision)

    @_eager_only
    def test_state_dict_restores(self) -> None:
        self._ttk_check(saving.state_dict_restores)

    @_eager_only
    def test_deepcopy_restores(self) -> None:
        self._ttk_check(saving.deepcopy_restores)

    @_eager_only
    def test_pickle_restores(self) -> None:
        self._ttk_check(saving.pickle_restores)

    @_eager_only
    def test_meta_build_restores(self) -> None:
        self._ttk_check(saving.meta_build_restores)

    @_eager_only
    def test_parameters_get_gradients(self) -> None:
        self._ttk_check(learning.parameters_get_gradients, limit=1)

    @_eager_only
    def test_gradients_are_right(self) -> None:
        self._ttk_check(learning.gradients_are_right)

    @_eager_only
    def test_eval_is_repeatable(self) -> None:
        self._ttk_check(calling.eval_is_repeatable)

    @_eager_only
    def test_eval_changes_no_state(self) -> None:
        self._ttk_check(calling.eval_changes_no_state)

    @_eager_only
    def test_examples_are_independent(self) -> None:
        self._ttk_check(batches.examples_are_independent)

    @_eager_only
    def test_inputs_unchanged(self) -> None:
        self._ttk_check(calling.inputs_unchanged)

    @_eager_only
    def test_noncontiguous_inputs(self) -> None:
        self._ttk_check(calling.noncontiguous_inputs)

    @_eager_only
    def test_stays_in_bounds(self) -> None:
        self._ttk_check(bounds.stays_in_bounds)

    @_eager_only
    def test_runs_under_no_grad(self) -> None:
        self._ttk_check(calling.runs_under_no_grad)

    @_eager_only
    def test_runs_under_inference_mode(self) -> None:
        self._ttk_check(calling.runs_under_inference_mode)

    @_eager_only
    def test_runs_under_autocast(self) -> None:
        self._ttk_check(calling.runs_under_autocast)

    @_eager_only
    def test_same_under_checkpointing(self) -> None:
        self._ttk_check(calling.same_under_checkpointing)

    def test_same_when_compiled(self) -> None:
        backend = self._ttk_backend()
        self._ttk_check(compiling.same_when_compiled, self.max_compiled_samples, backend)

    def test_new_batch_sizes_stop_recompiling(self) -> None:
        self._ttk_skip_if_never_compiled()
        self._ttk_check(compiling.new_batch_sizes_stop_recompiling, self.max_compiled_samples)

    @never_compile("export traces the module itself")
    def test_same_when_exported(self) -> None:
        self._ttk_check(compiling.same_when_exported, self.max_compiled_samples)

    @_eager_only
    def test_lowers_a_loss(self) -> None:
        self._ttk_check(learning.lowers_a_loss, limit=1)

    def _ttk_check(
        self, rule: Rule[Trial], limit: int | None = None, backend: str | None = None
    ) -> None:
        self._ttk_hold(rule, partial(self._ttk_trials, limit, backend))

    def _ttk_trials(self, limit: int | None, backend: str | None) -> Iterator[Trial]:
        dtype, yielded = self._ttk_variant.dtype, self.samples(self.device, self.dtype)
        with self._ttk_misuse_named():
            samples = given.checked_samples(yielded, self.device_type, None)
            if inexact_in(samples):  # Token ids are the same in every dtype.
                given.require_dtype(samples, dtype)
            chosen = given.chosen(len(samples), limit)
        name = f"{self._ttk_bound_case().source.owner}.make_module()"
        builder = Builder(self.make_module, name, seed=random.getrandbits(31))
        for number in chosen:
            yield Trial(
                builder,
                samples,
                number,
                torch.device(self.device),
                dtype,
                self.batch_dim,
                self._ttk_options(equal_nan=True),
                self._ttk_exactly(),
                backend,
            )
