"""A whole suite for an optimizer, from a way to make it."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._base.errors import UsageError
from .._suites.optimizers import bounds, groups, learning, saving
from .._suites.optimizers.problem import MATRICES, MIXED, Problem
from .._suites.rules import Rule
from .._values.compare.options import is_inexact
from .._variants.marks import never_compile
from .suite import SuiteTestCase

_eager_only = never_compile("test_same_when_compiled compiles the step")


class OptimizerTestCase(SuiteTestCase):
    """Holds an optimizer to the rules that training code relies on. A subclass inherits the tests.

    The subclass gives `make_optimizer`. It may give `make_reference`, name the parameters' dtypes
    with `@dtypes`, and turn off a rule that does not fit with `exemptions`.

    Example:
        class TestAdam(OptimizerTestCase):
            def make_optimizer(self, params):
                return torch.optim.Adam(params, lr=0.01, weight_decay=0.1)
    """

    __test__ = False

    make_reference: Callable[[list[Any]], Any] | None = None
    """A method like `make_optimizer`, for an optimizer whose steps should be the same."""
    shapes: Sequence[Sequence[int]] | None = None
    """The shapes of the parameters, two or more. By default they have one, two and four
    dimensions, or are all matrices if the optimizer refuses that with a `ValueError`."""
    sparse_gradients: bool = False
    """Whether the optimizer gets sparse gradients, as from `nn.Embedding(sparse=True)`."""
    needs_closure: bool = False
    """Whether every step gets a closure. It always does if `step` has no default for `closure`."""

    def make_optimizer(self, params: list[Any]) -> torch.optim.Optimizer:
        """Makes a new optimizer.

        Args:
            params: A list of parameters, or of groups, to pass on to the optimizer.

        Example:
            return torch.optim.SGD(params, lr=0.1, momentum=0.9)
        """
        return None  # type: ignore[return-value]

    @_eager_only
    def test_lowers_a_loss(self) -> None:
        self._ttk_check(learning.lowers_a_loss)

    @_eager_only
    def test_resuming_is_exact(self) -> None:
        self._ttk_check(saving.resuming_is_exact)

    @_eager_only
    def test_deepcopy_is_exact(self) -> None:
        self._ttk_check(saving.deepcopy_is_exact)

    @_eager_only
    def test_groups_are_obeyed(self) -> None:
        self._ttk_check(groups.groups_are_obeyed)

    @_eager_only
    def test_added_group_is_obeyed(self) -> None:
        self._ttk_check(groups.added_group_is_obeyed)

    @_eager_only
    def test_scheduler_is_obeyed(self) -> None:
        self._ttk_check(groups.scheduler_is_obeyed)

    @_eager_only
    def test_none_gradients_are_skipped(self) -> None:
        self._ttk_check(groups.none_gradients_are_skipped)

    @_eager_only
    def test_frozen_parameters_are_skipped(self) -> None:
        self._ttk_check(groups.frozen_parameters_are_skipped)

    @_eager_only
    def test_closure_is_called(self) -> None:
        self._ttk_check(learning.closure_is_called)

    @_eager_only
    def test_state_is_on_its_device(self) -> None:
        self._ttk_check(saving.state_is_on_its_device)

    @_eager_only
    def test_stays_in_bounds(self) -> None:
        self._ttk_check(bounds.stays_in_bounds)

    @_eager_only
    def test_works_in_low_precision(self) -> None:
        self._ttk_check(learning.works_in_low_precision)

    @_eager_only
    def test_matches_reference(self) -> None:
        self._ttk_check(learning.matches_reference)

    def test_same_when_compiled(self) -> None:
        self._ttk_check(learning.same_when_compiled, self._ttk_backend())

    def _ttk_check(self, rule: Rule[Problem], backend: str | None = None) -> None:
        self._ttk_hold(rule, lambda: [self._ttk_problem(backend)])

    def _ttk_problem(self, backend: str | None) -> Problem:
        owner, shapes = self._ttk_bound_case().source.owner, self.shapes
        if not is_inexact(self.dtype):
            raise UsageError(
                f"{owner}: a parameter cannot be {self.dtype}. Take it out of @dtypes."
            )
        if shapes is not None and not _are_shapes(shapes):
            raise UsageError(
                f"{owner}.shapes is {shapes!r}, and must list two shapes or more, none of them "
                "empty. Write shapes = [(64, 64), (64,)]."
            )
        problem = Problem(
            self.make_optimizer,
            f"{owner}.make_optimizer()",
            shapes or MIXED,
            torch.device(self.device),
            self.dtype,
            random.getrandbits(31),
            self._ttk_options(equal_nan=True),
            self._ttk_exactly(),
            self.sparse_gradients,
            self.needs_closure,
            self.make_reference,
            backend,
        )
        try:
            problem.start()
        except ValueError:  # As from Muon, which takes only matrices.
            return problem.but(shapes=shapes or MATRICES)
        return problem


def _are_shapes(given: object) -> bool:
    shapes = given if isinstance(given, list | tuple) else ()
    return len(shapes) > 1 and all(
        isinstance(shape, list | tuple) and all(type(size) is int and size > 0 for size in shape)
        for shape in shapes
    )
