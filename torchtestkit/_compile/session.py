"""Opens the compiler for the body of one compiled variant, and closes it again."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from .._outcomes.evidence import Evidence
from . import callees, dynamo, helpers, mocks, pause, recode
from .compiler import Compiler
from .dispatch import DISPATCHER
from .witness import witnessed

_NO_SOURCE = "the test's source cannot be read, or has changed since it was imported"


@dataclass
class Session:
    """What `opened` gives. Its one method makes the call to the test."""

    _compiler: Compiler
    lacked_source: bool = False

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Returns `function(*args, **kwargs)`, with the computations that it calls compiled.

        `function` is the test, or the function under `@given` with one example's arguments.
        """
        layers = callees.users_layers(function)
        with recode.asking(layers, DISPATCHER) as asks, self._compiler.errors_not_swallowed():
            self.lacked_source = bool(layers) and not asks
            return function(*args, **kwargs)


@contextmanager
def opened(function: Callable[..., Any], backend: str, evidence: Evidence) -> Iterator[Session]:
    """Prepares to run the test `function`, a bound method or a bare function, with `backend`.

    When the block has ended, `evidence` says what was compiled:

        with opened(test_softmax, "aot_eager", evidence) as session:
            session.run(test_softmax, device="cpu")
    """
    with mocks.lifted():
        session = Session(compiler := Compiler(backend))
        dynamo.forget()  # What fixtures compiled would be run from the cache, and go unseen.
    reader = helpers.Reader({f.__code__.co_filename for f in callees.users_layers(function)[-1:]})
    with (
        compiler.installed(),
        witnessed(evidence),
        pause.pauses_honoured(),
        DISPATCHER.compiling(compiler, reader),
    ):
        yield session
    if session.lacked_source and not evidence.graphs:
        evidence.why_none = _NO_SOURCE
