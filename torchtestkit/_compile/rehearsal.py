"""Gives a compiled graph the warnings and errors that its operations have when eager.

A backend replaces torch's operations with its own, which warn once while they are compiled or not
at all, and raise other types. So where it matters, the captured graph is also run as it is, on
copies of its inputs. Its results are thrown away: those that the test sees are the backend's.
"""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from . import graphs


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


def rehearsed(graph: GraphModule, compile_it: Callable[[], Any], audience: Audience) -> Any:
    """Compiles `graph`, and rehearses it when `audience` listens and after the backend raises."""
    if graphs.has_outside_effects(graph):
        return compile_it()
    as_captured = GraphModule(graph, copy.deepcopy(graph.graph))
    compiled = compile_it()

    def run(*inputs: Any) -> Any:
        try:
            if not audience.is_listening():
                return compiled(*inputs)
            if isinstance(warning := _rehearse(as_captured, inputs), Warning):
                raise warning
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return compiled(*inputs)
        except Warning:
            raise
        except Exception as error:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                eager_error = _rehearse(as_captured, inputs)
            if eager_error is None or type(eager_error) is type(error):
                raise
        raise eager_error

    return run


def _rehearse(graph: GraphModule, inputs: Sequence[Any]) -> Exception | None:
    """Runs `graph`, leaving its inputs and the random state as they are. Returns its error."""
    devices = {x.device for x in inputs if isinstance(x, torch.Tensor)}
    others = [device for device in devices if device.type not in ("cpu", "meta")]
    with (
        torch.random.fork_rng(others, device_type=others[0].type if others else "cpu"),
        torch.set_grad_enabled(torch.is_grad_enabled()),
    ):
        try:
            graph.forward(*(x.clone() if isinstance(x, torch.Tensor) else x for x in inputs))
        except Exception as error:
            return error
    return None
