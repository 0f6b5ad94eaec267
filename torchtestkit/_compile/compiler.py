"""Runs one of a test's calls under dynamo, with the errors and warnings that it has when eager."""

from __future__ import annotations

import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import torch

from .._outcomes.tracebacks import add_note
from . import (
    aliases,
    backends,
    dead_code,
    dynamo,
    explicit,
    gradients,
    helpers,
    mocks,
    origins,
    pause,
    recode,
)
from .expressions import Call, function_for
from .limits import Limits
from .rehearsal import Audience, rehearsed, silence

_GRAPHS_KEPT = 32
"""A frame's graphs are dropped at this many, since dynamo tries each in turn on every call."""
_SYMBOLIC_TRIES = 4
"""If symbolic sizes have not served an operation after this many graphs, they are only a cost."""
_FRUITLESS_TRIES = 16
"""A frame that has given no graph in this many tries is left alone."""


class Compiler:
    """Compiles the calls of one variant, with the backend of that name."""

    def __init__(self, backend: str) -> None:
        self.limits = Limits()
        self._backend = backend
        self._compiled = backends.compiler(backend)(_enter)
        self._converter = dynamo.converter_of(self._compiled)
        self._audience = Audience()
        self._functions: dict[object, FunctionType] = {}
        self._converting_with: object = None
        self._is_inline = False
        self._graphs = 0
        self._conversions: Counter[CodeType] = Counter()
        self._fruitful: set[CodeType] = set()
        self._crowded: list[CodeType] = []
        self._untraceable: list[Exception] = []
        self._failures: list[Exception] = []

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Lets this object steer dynamo while it compiles the calls that are given to `compute`."""
        with (
            dynamo.never_traced([_enter], nor_callees=False),
            dynamo.backward_not_traced(),
            dynamo.environment_kept(),
            dynamo.graphs_retainable(),
            dynamo.telemetry_off(),
            dynamo.around_frames(self._convert),
            dynamo.around_backends(self._lower),
            dynamo.kept_out(self._is_opaque, self._is_untraced),
        ):
            yield

    def compute(self, call: Call) -> Any:
        """Makes `call`, and those that it waits for, as one compiled function."""
        inputs: list[Any] = []
        source = call.spelled(inputs)
        # To dynamo's guards 0.0 and -0.0 are the same, so each needs a function of its own.
        zeros = tuple(str(value) for value in inputs if type(value) is float and value == 0)
        key = call.site, source, call.identity(), dynamo.global_hooks(), zeros
        if key not in self._functions:
            self._functions[key] = function_for(
                call.site, source, len(inputs), len(self._functions)
            )
        if not call.computes:
            return self._functions[key](*inputs)
        self.limits.note_call()
        self._is_inline, earlier = call.is_inline, len(self._untraceable)
        try:
            result = self._compiled(self._functions[key], inputs)
        finally:
            untraceable = self._untraceable[earlier:]
            del self._untraceable[earlier:]
            while self._crowded:
                dynamo.forget_frame(self._crowded.pop())
        # The call is sound, since it has just run eagerly. If it is the code under test, that code
        # cannot be compiled. If it is one of torch's own operations, it is only a graph break.
        if untraceable and not call.is_inline:
            self.limits.note_error(str(untraceable[0]))
            self._failures.append(untraceable[0])
            raise untraceable[0]
        return result

    @contextmanager
    def errors_not_swallowed(self) -> Iterator[None]:
        """Raises an error of the compiler from inside the block again, if something caught it."""
        self._failures.clear()
        with self.limits.named():
            yield
            if self._failures:
                note = "The code under test caught this error of the compiler."
                add_note(self._failures[0], note)
                raise self._failures[0]

    def _convert(self, converter: object, code: CodeType, convert: Callable[[], Any]) -> Any:
        """Converts a frame of one of the test's calls, or returns `None` to run it eagerly."""
        if explicit.converts_with(converter):  # The test asked for all of it to be traced.
            with self._converting(converter):
                return convert()
        if converter is not self._converter or self._converting_with is not None:
            return convert()  # It is under the user's own `torch.compile`.
        is_fruitless = self._conversions[code] >= _FRUITLESS_TRIES and code not in self._fruitful
        if is_fruitless or _is_scaffolding(code):
            return None
        graphs = self._graphs
        try:
            result = self._convert_all_that_can_be(code, convert)
        except Exception as error:
            if dynamo.is_backend_failure(error):
                raise
            # Tracing has its own words for a shape that does not fit. Eager has the right ones.
            self._untraceable.append(error)
            return None
        if self._graphs > graphs:
            self._fruitful.add(code)
        if dynamo.is_converted(result):
            self._conversions[code] += 1
            self._crowded += [code] if self._conversions[code] % _GRAPHS_KEPT == 0 else []
        return result

    def _convert_all_that_can_be(self, code: CodeType, convert: Callable[[], Any]) -> Any:
        """A graph break in an operation such as `x[mask]` would leave nothing of it to compile.

        So torch's optional support for sizes that depend on data is tried first. Since that is the
        kit's choice, only an error without it counts against the test.
        """
        static = self._is_inline and self._conversions[code] % _GRAPHS_KEPT >= _SYMBOLIC_TRIES
        with self._converting(self._converter):
            if self._is_inline:
                failures = len(self._failures)
                with suppress(Exception), dynamo.settings_for_calls(by_data=True, static=static):
                    return convert()
                del self._failures[failures:]
            with dynamo.settings_for_calls(by_data=False, static=static):
                return convert()

    @contextmanager
    def _converting(self, converter: object) -> Iterator[None]:
        outer, self._converting_with = self._converting_with, converter
        try:
            with self._undisturbed():
                yield
        finally:
            self._converting_with = outer

    @contextmanager
    def _undisturbed(self) -> Iterator[None]:
        """Keeps the test's mocks from the compiler, and the compiler's warnings from the test."""
        is_heard = self._audience.is_listening()
        # What it imports on the way adds filters, which end with this block.
        with mocks.lifted(traced=True), warnings.catch_warnings(), silence(is_heard):
            yield

    def _lower(self, graph: torch.fx.GraphModule, compile_it: Callable[[], Any]) -> Any:
        """Hands a captured graph to its backend."""
        try:
            if self._converting_with is None:
                return compile_it()
            self._graphs += 1
            if self._backend == "eager":
                return compile_it()
            aliases.drop_idle_dropouts(graph)
            # Each of these reads the graph before the backend may change it.
            compile_it = partial(dead_code.kept, graph, compile_it)
            compile_it = partial(gradients.exact, graph, compile_it, self._watch_backward)
            compile_it = partial(aliases.pieces_protected, graph, compile_it)
            return rehearsed(graph, compile_it, self._audience, self.limits.note_error)
        except Exception as error:
            if dynamo.is_backend_failure(error) and not pause.is_paused():
                self._failures.append(error)
            raise

    def _watch_backward(self, node: Any, inner: list[torch.Tensor]) -> None:
        watched = list(map(weakref.ref, inner))  # They hold the node, which holds its hook.
        dynamo.around_first_backward(node, self._undisturbed)
        node.register_prehook(lambda gradients: self.limits.note_backward(ref() for ref in watched))

    def _is_opaque(self, value: object) -> bool:
        is_a_call = self._converting_with is self._converter
        return is_a_call and (
            mocks.is_mock(value) or dynamo.is_compiled(value) or helpers.caches_tensors(value)
        )

    def _is_untraced(self, code: CodeType) -> bool:
        return self._converting_with is self._converter and _is_scaffolding(code)


def _enter(function: Callable[..., Any], inputs: list[Any]) -> Any:
    """Compiled only to turn dynamo on. It is never traced, so `function` is the first frame."""
    return function(*inputs)


def _is_scaffolding(code: CodeType) -> bool:
    return recode.asks(code) or origins.of_file(code.co_filename) is origins.Origin.SCAFFOLDING
