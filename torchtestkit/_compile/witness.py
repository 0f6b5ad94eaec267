"""Watches the compiler, and writes down what it does."""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from .._base.paths import from_root, short_path
from .._devices.folders import TORCH
from .._outcomes.evidence import Evidence
from .._outcomes.tracebacks import is_plumbing
from . import dynamo, graphs


@contextmanager
def witnessed(evidence: Evidence) -> Iterator[None]:
    """Fills `evidence` with the graphs, graph breaks and compile time of the block, as it ends.

    It also keeps torch's caches from serving a graph whose meaning an edit may have changed.
    """
    started, captured = dynamo.seconds_so_far(), []
    with ExitStack() as stack:

        def note(graph: torch.fx.GraphModule, compile_it: Callable[[], Any]) -> Any:
            if graphs.hides_users_code(graph):
                # Until the end, because its backward graph is compiled on first use.
                stack.enter_context(dynamo.graph_caches_off())
            operators = graphs.operators(graph)
            compiled = compile_it()
            captured.append(operators)
            return compiled

        stack.enter_context(dynamo.around_backends(note))
        breaks = stack.enter_context(dynamo.collecting_breaks())
        try:
            yield
        finally:
            evidence.seconds = dynamo.seconds_so_far() - started
            evidence.breaks = by_place(breaks.values())
            evidence.graphs = sum(map(bool, captured))
            for operators in captured:
                for name in operators:
                    evidence.operators[name] = evidence.operators.get(name, 0) + 1
            evidence.why_none = "" if evidence.graphs else _why_none(evidence, bool(captured))


def by_place(breaks: Iterable[tuple[str, traceback.StackSummary]]) -> dict[str, str]:
    """Returns the first reason for a break at each of the user's lines, without the kit's own."""
    reasons: dict[str, str] = {}
    for message, stack in breaks:
        frames = [frame for frame in stack if not is_plumbing(frame.filename)]
        users = [frame for frame in frames if not frame.filename.startswith(TORCH)]
        if users:
            place = f"{short_path(users[-1].filename)}:{users[-1].lineno}"
        else:
            place = f"{from_root(frames[-1].filename)}:{frames[-1].lineno}" if frames else "torch"
        reasons.setdefault(place, message)
    return {
        place: message.strip().partition("\n")[0]
        for place, message in reasons.items()
        if dynamo.OURS not in message
    }


def _why_none(evidence: Evidence, has_graphs: bool) -> str:
    if dynamo.is_disabled() or os.environ.get("TORCHDYNAMO_DISABLE") == "1":
        return "the compiler is disabled, as by TORCH_COMPILE_DISABLE or TORCHDYNAMO_DISABLE"
    for place, reason in evidence.breaks.items():
        return f"the graph broke at {place} ({reason})"
    if has_graphs:
        return "its graphs only create, cast or copy tensors"
    return "no tensor operation ran outside fixtures, assertions, expected errors and eager blocks"
