"""The compiler's state while the body of one compiled variant runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

import torch

from .._outcomes.evidence import Evidence
from .._outcomes.tracebacks import add_note
from . import backends, dynamo, nested, pause, reach
from .witness import witnessed

_TOO_OFTEN = (
    f"One function was compiled {dynamo.RECOMPILE_LIMIT} times, and would run eagerly from here "
    "on. TORCH_LOGS=recompiles says why. Turn a long loop into @parametrize, put it under "
    "self.eager(), or write @never_compile."
)
_OF_A_JOINED_GRAPH = ("backward through the graph a second time", "not have been used in the graph")
_JOINED = (
    "Statements that are compiled together are one node to autograd. If they must be apart, put "
    "torch._dynamo.graph_break() between them, or the reference under self.eager()."
)
_FRUITLESS_TRIES = 16


class Session:
    def __init__(self, backend: str) -> None:
        self._graphs = 0
        self._fruitless: Counter[CodeType] = Counter()
        self._fruitful: set[CodeType] = set()
        self._failures: list[BaseException] = []
        self._call = backends.compiler(backend)(_call)

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Calls the body, or one of hypothesis's examples of it."""
        if self._graphs > dynamo.RECOMPILE_LIMIT // 4:
            # Examples share their code as variants do, and may each need a graph of their own.
            dynamo.forget()
            self._graphs = 0
        self._failures.clear()
        self._fruitless.clear()
        try:
            returned = self._call(function, args, kwargs)
        except Exception as error:
            if dynamo.is_recompile_limit(error):
                add_note(error, _TOO_OFTEN)
            elif any(words in str(error) for words in _OF_A_JOINED_GRAPH):
                add_note(error, _JOINED)
            raise
        if self._failures:
            add_note(self._failures[0], "The code under test caught this error of the compiler.")
            raise self._failures[0]
        return returned

    def watch(self, graph: torch.fx.GraphModule, compile_it: Callable[[], Any]) -> Any:
        self._graphs += 1
        try:
            return compile_it()
        except Exception as error:
            if dynamo.is_backend_failure(error) and not pause.is_paused():
                self._failures.append(error)
            raise

    def consider(self, code: CodeType, convert: Callable[[], Any]) -> Any:
        """Stops tracing a frame that is recompiled over and over, and never has a graph."""
        if self._fruitless[code] >= _FRUITLESS_TRIES and code not in self._fruitful:
            return None
        before, result = self._graphs, convert()
        if self._graphs > before:
            self._fruitful.add(code)
        elif result.guarded_code is not None:
            self._fruitless[code] += 1
        return result


def _call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Compiled only to turn dynamo on. It is never traced, so `function` is the first frame."""
    return function(*args, **kwargs)


@contextmanager
def opened(method: Callable[..., Any], backend: str, evidence: Evidence) -> Iterator[Session]:
    session, test = Session(backend), getattr(method, "__self__", None)
    dynamo.forget()  # What fixtures compiled would be run from the cache, and go unseen.
    with (
        dynamo.strict_settings(),
        dynamo.asserts_in_graphs(False),
        dynamo.side_effects_not_described(),
        witnessed(evidence),
        dynamo.around_backends(session.watch),
        dynamo.around_frames(session.consider),
        dynamo.never_traced([_call], nor_callees=False),
        dynamo.backward_not_traced(),
        reach.modules_compiled(),
        reach.blocks_compiled(test, method),
        reach.checks_not_traced(test),
        nested.own_compiles_kept(),
        pause.pauses_honoured(),
    ):
        yield session
