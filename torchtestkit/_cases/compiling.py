"""The methods of `TestCase` that compile, that stop compiling, and that check the compiler."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar, overload

from .. import _settings
from .._base.errors import UsageError
from .._base.words import counted
from .._compile import backends, dynamo, explicit
from .._compile.pause import Paused
from .._compile.stages import first_to_fail
from .._compile.witness import by_place
from .._numerics.effects import Call, Effects
from .._outcomes.evidence import NOTHING_COMPILED
from .._outcomes.tracebacks import add_note
from .._variants.variant import Variant
from .assertions import Assertions

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


class Compiling(Assertions):
    """The part of `TestCase` that knows about `torch.compile`. It works in every variant."""

    variant: Variant = Variant()
    """The variant of its test that this instance runs."""
    compiled: bool = False
    """Whether the computations that this variant calls are compiled."""

    _ttk_left_uncompiled = False
    """Whether `compile` has been a no-op, so that a block may rightly have compiled nothing."""

    capture_graph = staticmethod(explicit.capture_graph)

    _ttk_variant = Variant()
    """The kit reads the variant here, since a user's class may have its own use for `variant`."""

    @property
    def _ttk_compiles(self) -> bool:
        return self._ttk_variant.compiled

    def _ttk_show(self, variant: Variant) -> None:
        """Sets `variant` and `compiled`, unless the user's class has its own use for the names."""
        self._ttk_variant = variant
        owners = [vars(base) for base in type(self).__mro__ if base is not Compiling]
        for name, value in (("variant", variant), ("compiled", variant.compiled)):
            if not any(name in owner for owner in owners):
                setattr(self, name, value)

    def compile(self, function: F) -> F:
        """Compiles `function`, which may be a module, in a compiled variant. Otherwise returns it.

        The result is compiled whole, wherever it is called from, even in another thread:

            step = self.compile(train_step)
        """
        if not self._ttk_compiles:
            self._ttk_left_uncompiled = True
            return function
        return explicit.compiled(function, backends.backend_for(self._ttk_variant.device))  # type: ignore[no-any-return]

    def eager(self) -> AbstractContextManager[None]:
        """Returns a block that is never compiled, so that a reference cannot share a miscompile.

        Inside it, even a function that the test gave to `torch.compile` runs eagerly:

            with self.eager():
                expected = reference(x)
        """
        return explicit.eager()

    def assertCompiledMatchesEager(
        self,
        function: Callable[..., Any],
        /,
        *args: Any,
        atol: float | None = None,
        rtol: float | None = None,
        **kwargs: Any,
    ) -> None:
        """Compares outputs, gradients, and inputs and buffers after the call, in any variant.

        Each call gets its own copy of the arguments and of a module, and the same random numbers.
        What cannot be copied, such as a module under FSDP, is put back as it was after each call.

        Args:
            function: The function or the module to call, once eagerly and once compiled.
            args, kwargs: Its arguments.
            atol, rtol: The tolerances, as for `assertEqual`.

        Example:
            self.assertCompiledMatchesEager(model, torch.randn(4, 8), atol=1e-4)
        """
        backends.require(self._ttk_variant.device, self.id())
        backend = backends.backend_for(self._ttk_variant.device)
        call = Call(function, args, kwargs)
        with self.eager():
            expected = call.effects(lambda function: function)

        def attempt(backend: str) -> None:
            fullgraph = _settings.current().compile_fullgraph
            with explicit.from_scratch() as evidence, explicit.graphs_captured() as graphs:
                actual = call.effects(backends.compiler(backend, fullgraph=fullgraph))
            self._ttk_compare_effects(actual, expected, atol, rtol)
            if not graphs:
                self.fail(f"{NOTHING_COMPILED}: {evidence.why_none}.")

        if backend == backends.NOT_COMPILED:
            return
        try:
            attempt(backend)
        except Exception as error:
            # A compiled variant is triaged as a whole.
            if _settings.current().compile_triage and not (
                self._ttk_compiles or isinstance(error, UsageError)
            ):
                add_note(error, first_to_fail(backend, lambda stage: _error_of(attempt, stage)))
            raise

    @overload
    def assertNoGraphBreaks(self, /) -> AbstractContextManager[None]: ...

    @overload
    def assertNoGraphBreaks(
        self, function: Callable[..., T], /, *args: Any, **kwargs: Any
    ) -> T: ...

    def assertNoGraphBreaks(self, function: Any = None, /, *args: Any, **kwargs: Any) -> Any:
        """Calls `function` under dynamo, and fails with the place and the reason of each break.

        With no function, it is a context manager that watches the block's own compiled calls.

            output = self.assertNoGraphBreaks(model, x)
        """
        if function is None:
            return Paused(self._ttk_no_breaks())
        with self._ttk_no_breaks():
            return backends.compiler("eager")(function)(*args, **kwargs)

    def assertMaxCompiles(self, n: int) -> AbstractContextManager[None]:
        """Fails if the block's calls to compiled functions capture more than `n` new graphs.

        The failure names the guards that caused a recompile, and the graph breaks.

            with self.assertMaxCompiles(1):
                compiled(torch.ones(2)), compiled(torch.ones(3))
        """
        if type(n) is not int or n < 0:
            raise UsageError(f"assertMaxCompiles({n!r}) needs a count, as in assertMaxCompiles(1).")
        return Paused(self._ttk_max_compiles(n))

    def _ttk_compare_effects(
        self, actual: Effects, expected: Effects, atol: float | None, rtol: float | None
    ) -> None:
        for kind in expected:
            try:
                self.assertEqual(actual[kind], expected[kind], atol=atol, rtol=rtol, equal_nan=True)
            except self.failureException as error:
                raise self.failureException(
                    f"The {kind} differ, compiled (actual) and eager (expected):\n{error}"
                ) from None

    @contextmanager
    def _ttk_no_breaks(self) -> Iterator[None]:
        with explicit.from_scratch() as evidence, explicit.graphs_captured() as graphs:
            yield
        if evidence.breaks:
            lines = [f"  {place}: {reason}" for place, reason in evidence.breaks.items()]
            heading = f"{counted(len(lines), 'graph break')}. TORCH_LOGS=graph_breaks says more."
            self.fail("\n".join([heading, *lines]))
        if not (graphs or self._ttk_left_uncompiled):
            self.fail("No graph was captured, so nothing shows that there are no breaks.")

    @contextmanager
    def _ttk_max_compiles(self, limit: int) -> Iterator[None]:
        with (
            explicit.graphs_captured() as graphs,
            dynamo.collecting_recompiles() as reasons,
            dynamo.collecting_breaks() as breaks,
        ):
            yield
        if not (dynamo.cached_frames() or self._ttk_left_uncompiled):
            self.fail("No compiled function has run, so there was nothing to count.")
        if len(graphs) > limit:
            heading = f"The block compiled {counted(len(graphs), 'graph')}; the limit is {limit}."
            lines = [f"  recompiled: {reason}" for reason in reasons]
            lines += [
                f"  a graph break at {place} split a function into more graphs: {reason}"
                for place, reason in by_place(breaks.values()).items()
            ]
            self.fail("\n".join([heading, *lines]))


def _error_of(attempt: Callable[[str], object], backend: str) -> BaseException | None:
    try:
        attempt(backend)
    except Exception as error:
        return error
    return None
