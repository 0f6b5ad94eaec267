"""What a test can ask of the compiler by name, in any variant."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from .. import _settings
from .._base.errors import UsageError
from .._outcomes.evidence import Evidence
from . import backends, dynamo, pause
from .witness import witnessed

_converters = weakref.WeakSet[object]()


def compiled(function: Any, backend: str) -> Any:
    """Returns `function`, which may be a module, compiled with `backend` and the kit's settings.

    Where an error is expected, as under `assertRaises`, the result runs `function` as it is.
    """
    fullgraph = _settings.current().compile_fullgraph
    result = backends.compiler(backend, fullgraph=fullgraph)(function)
    is_module = isinstance(result, torch.nn.Module)
    target = result.forward if is_module else result
    if (converter := dynamo.converter_of(target)) is not None:
        _converters.add(converter)

    @torch.compiler.disable(reason=dynamo.OURS)  # type: ignore[untyped-decorator]
    def from_outside(*args: Any, **kwargs: Any) -> Any:
        with dynamo.strict_settings():
            return (function if pause.expects_error() else target)(*args, **kwargs)

    def call(*args: Any, **kwargs: Any) -> Any:
        return (target if torch.compiler.is_compiling() else from_outside)(*args, **kwargs)

    dynamo.only_inlined(call)
    if is_module:
        vars(result)["forward"] = call
    return result if is_module else call


def converts_with(converter: object) -> bool:
    """Whether `converter` belongs to a function from `compiled`, and not to the user's own."""
    return converter in _converters


def eager() -> AbstractContextManager[None]:
    """Returns a block in which nothing is compiled, not even what the user compiled by hand."""
    return pause.Paused(_forced_eager())


@contextmanager
def _forced_eager() -> Iterator[None]:
    with torch.compiler.set_stance("force_eager") if dynamo.is_loaded() else nullcontext():
        yield


@contextmanager
def from_scratch() -> Iterator[Evidence]:
    """Empties dynamo's memory, so that the evidence has everything that the block runs compiled."""
    dynamo.forget()
    evidence = Evidence()
    with dynamo.strict_settings(), witnessed(evidence):
        yield evidence


@contextmanager
def graphs_captured() -> Iterator[list[torch.fx.GraphModule]]:
    """Gives a list that grows by each graph that is compiled in the block."""
    graphs = []

    def note(graph: torch.fx.GraphModule, compile_it: Callable[[], Any]) -> Any:
        result = compile_it()
        graphs.append(graph)
        return result

    # At torch's own limit, a function would stop being compiled, and so stop being counted.
    with dynamo.strict_limits(), dynamo.around_backends(note):
        yield graphs


def capture_graph(
    function: Callable[..., Any], /, *args: Any, dynamic: bool = False, **kwargs: Any
) -> torch.fx.GraphModule:
    """Calls `function` once, and returns its graph as a `torch.compile` backend would get it.

    A graph break is an error. The graph takes its inputs in the order of their first use, a
    module's parameters among them, and `graph.meta["example_inputs"]` holds those of this call.
    With `dynamic=True` the graph's sizes are symbols, which are inputs too.

        graph = capture_graph(lambda x: x.relu() + 1, torch.ones(3))
        assert "relu" in graph.code
    """
    graphs = []

    def keep(graph: torch.fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        graph.meta["example_inputs"] = list(map(dynamo.example_of, inputs))
        graphs.append(graph)
        return graph.forward

    with from_scratch() as evidence:
        backends.torch_compile(function, backend=keep, fullgraph=True, dynamic=dynamic)(
            *args, **kwargs
        )
    if not graphs:
        raise UsageError(f"capture_graph() found no graph: {evidence.why_none}.")
    return graphs[-1]
