"""Gives a compiled graph the warnings and errors that its operations have when eager.

A backend replaces torch's operations with its own, which warn once while they are compiled or not
at all, and which raise other types, check less, or end the process. So the captured graph is also
rehearsed: run as it is, on copies of its inputs. The results that the test sees are the backend's.
"""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.autograd.graph import saved_tensors_hooks
from torch.fx import Graph, GraphModule, Interpreter, Node

from . import graphs

Report = Callable[[str], None]
"""Takes the text of the stack from which an operation that has now raised was traced."""


class Audience:
    """Tells whether a test has asked for warnings, since the moment that this object was made."""

    def __init__(self) -> None:
        self._shown_by = self._shows()

    def is_listening(self) -> bool:
        """Whether warnings are being recorded, or any kind of them is an error."""
        return (
            self._shows() != self._shown_by
            or any(action == "error" for action, *_ in warnings.filters)
            or list(warnings.filters[:1]) == [("always", None, Warning, None, 0)]  # As `recwarn`.
        )

    @staticmethod
    def _shows() -> tuple[object, object]:
        return warnings.showwarning, vars(warnings).get("_showwarnmsg_impl")


def rehearsed(
    graph: GraphModule, compile_it: Callable[[], Any], audience: Audience, report: Report
) -> Any:
    """Compiles `graph`. It is rehearsed on its first run, for `audience`, and after an error."""
    if not graphs.can_run_on_copies(graph):
        return compile_it()
    captured = copy.deepcopy(graph.graph)
    compiled = compile_it()
    is_first_run = True

    def run(*inputs: Any) -> Any:
        nonlocal is_first_run
        is_heard = audience.is_listening()
        is_rehearsed, is_first_run = is_first_run or is_heard, False
        with silence(not is_heard and is_rehearsed):
            fails = is_rehearsed and _rehearse(graph, captured, inputs, report) is not None
        if fails:  # For real, so that what it does before it raises is done too.
            return _Eager(graph, captured).run(*inputs)
        try:
            with silence(is_heard):
                return compiled(*inputs)
        except Exception as error:
            with silence(True):
                eager_error = _rehearse(graph, captured, inputs, report)
            if eager_error is None or type(eager_error) is type(error):
                raise
        raise eager_error

    return run


@contextmanager
def silence(is_wanted: bool) -> Iterator[None]:
    """Ignores the warnings of the block, if that `is_wanted`."""
    with ExitStack() as stack:
        if is_wanted:
            stack.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")
        yield


class _Eager(Interpreter):
    """Runs the graph as it was captured, and leaves the text of its errors alone."""

    def __init__(self, owner: GraphModule, graph: Graph) -> None:
        super().__init__(owner, graph=graph)
        self.extra_traceback = False


class _OnCopies(_Eager):
    """Copies the graph's inputs, and the tensors that it holds, such as an optimizer's."""

    traced_at = ""
    """The stack from which the latest operation was traced."""

    def run_node(self, node: Node) -> Any:
        self.traced_at = node.stack_trace or ""
        value = super().run_node(node)
        is_given = node.op in ("placeholder", "get_attr") and isinstance(value, torch.Tensor)
        if is_given and value.is_leaf:  # Autograd refuses a write to a leaf, and not to its clone.
            return value.detach().clone().requires_grad_(value.requires_grad)
        return value.clone() if is_given else value


def _rehearse(
    owner: GraphModule, graph: Graph, inputs: Sequence[Any], report: Report
) -> Exception | None:
    """Runs `graph`, leaving its inputs and the random state as they are. Returns its error."""
    devices = {x.device for x in inputs if isinstance(x, torch.Tensor)}
    others = [device for device in devices if device.type not in ("cpu", "meta")]
    with (
        torch.random.fork_rng(others, device_type=others[0].type if others else "cpu"),
        torch.set_grad_enabled(torch.is_grad_enabled()),
        saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved),  # In place of the test's.
    ):
        rehearsal = _OnCopies(owner, graph)
        try:
            rehearsal.run(*inputs)
        except torch.OutOfMemoryError:
            return None  # There is no room for the copies, which says nothing about the graph.
        except Exception as error:
            report(rehearsal.traced_at)
            return error
    return None
