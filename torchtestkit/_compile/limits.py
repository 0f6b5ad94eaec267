"""Names the limits of `torch.compile` that a failed test has run into, with the mark to write."""

from __future__ import annotations

import ast
import inspect
import linecache
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch

from .._outcomes.tracebacks import add_note, users_entries
from . import dynamo, mocks

HEADING = "A limit of torch.compile: "

_EXPLANATIONS = {
    "double backward": "a compiled graph's gradient cannot be differentiated again",
    "forward mode": "a compiled graph drops the tangents of dual tensors",
    "one autograd node": "to autograd a compiled call is one node, with no parts to look at, "
    "differentiate or free by themselves",
    "caught errors": "an except clause in compiled code does not catch a tensor operation's error",
}
_SIGNS = {
    "double backward": re.compile("double backward"),
    "one autograd node": re.compile(
        "CompiledFunction|backward through the graph a second time|not have been used in the graph"
    ),
}
_TRACED_FRAME = re.compile(r'File "(.+)", line (\d+), in (?!.*_call_\d+$)', re.MULTILINE)
"""This matches a stack's frames, but not that of the test's own call, where `except` works."""


class Limits:
    """Remembers which limits one variant has come near."""

    def __init__(self) -> None:
        self._met: set[str] = set()

    def note_call(self) -> None:
        """Called before each compiled call."""
        if dynamo.is_in_forward_mode():
            self._met.add("forward mode")

    def note_backward(self, inner: Iterable[torch.Tensor | None]) -> None:
        """Called in the backward pass of a compiled graph, which has gradients on only if asked.

        `inner` are values from inside the graph, which its gradient does not flow through.
        """
        if any(value is not None and dynamo.awaits_a_gradient(value) for value in inner):
            self._met.add("one autograd node")
        if torch.is_grad_enabled():
            self._met.add("double backward")

    def note_error(self, stack: str) -> None:
        """Called when an operation raises, with the text of the stack that it was traced from."""
        if any(_is_tried(file, int(line)) for file, line in _TRACED_FRAME.findall(stack)):
            self._met.add("caught errors")

    @contextmanager
    def named(self) -> Iterator[None]:
        """Adds a note to an exception from the block, if a limit may have caused it."""
        try:
            yield
        except Exception as error:
            if (limit := self._behind(error)) is not None:
                note = (
                    f"{HEADING}{limit} ({_EXPLANATIONS[limit]}). If the eager twin passes, write "
                    f'@known_not_to_work_with_torch_compile("{limit}"), or put that part under '
                    "self.eager()."
                )
                add_note(error, note, replacing=HEADING)
            raise

    @contextmanager
    def named_inside(self, open_block: Callable[[], AbstractContextManager[Any]]) -> Iterator[Any]:
        """Does as `named` inside a block, such as a subtest, that lets no exception out."""
        with open_block() as value, self.named():
            yield value

    def _behind(self, error: Exception) -> str | None:
        lines = [
            linecache.getline(entry.tb_frame.f_code.co_filename, entry.tb_lineno)
            for entry in users_entries(error.__traceback__)
        ]
        found = self._met | {name for name, sign in _SIGNS.items() if sign.search(str(error))}
        if any(re.search(r"\b(grad_fn|next_functions)\b", line) for line in lines):
            found.add("one autograd node")
        return next((name for name in _EXPLANATIONS if name in found), None)


def opens_a_subtest(callee: object) -> bool:
    """Whether `callee` is `self.subTest`, or `subtests.test` of pytest."""
    if not inspect.ismethod(callee):
        return False
    return getattr(callee, "__qualname__", "").lower().endswith((".subtest", "subtests.test"))


def _is_tried(file: str, line: int) -> bool:
    """Whether `line` is in the body of a `try` that has an `except` clause."""
    with mocks.lifted(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The import has given them already.
        try:
            tree = ast.parse("".join(linecache.getlines(file)))
        except (SyntaxError, ValueError):
            return False
    return any(
        node.lineno <= line < node.handlers[0].lineno
        for node in ast.walk(tree)
        if isinstance(node, ast.Try) and node.handlers
    )
