"""Blocks in which nothing is compiled, and after which compiling resumes."""

from __future__ import annotations

import sys
import threading
import unittest
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest import mock

from . import dynamo


class _State(threading.local):
    def __init__(self) -> None:
        self.blocks: list[tuple[object, bool]] = []
        """For each open block: the frame hook to put back, and whether it expects an error."""


_state = _State()
_set_hook = dynamo.frame_hook_setter()


def is_paused() -> bool:
    """Whether this thread is inside a block in which nothing is compiled."""
    return bool(_state.blocks)


def expects_error() -> bool:
    """Whether this thread is inside `assertRaises` or `pytest.raises`."""
    return any(expects for _, expects in _state.blocks)


class Paused:
    """Runs `inner`, a context manager, with none of this thread's calls compiled.

    It is a class because dynamo's frame hook stays off only if no traced frame lies in between.
    """

    def __init__(self, inner: AbstractContextManager[Any]) -> None:
        self._inner = inner

    def __enter__(self) -> Any:
        return _enter(type(self._inner).__enter__, self._inner, expects_error=False)

    def __exit__(self, *info: object) -> Any:
        return _exit(type(self._inner).__exit__, self._inner, info)


def _enter(enter: Any, block: object, *, expects_error: bool) -> Any:
    _state.blocks.append((_set_hook(None), expects_error))
    try:
        return enter(block)
    except BaseException:
        _set_hook(_state.blocks.pop()[0])
        raise


def _exit(leave: Any, block: object, info: tuple[object, ...]) -> Any:
    try:
        return leave(block, *info)
    finally:
        _set_hook(_state.blocks.pop()[0])


@contextmanager
def pauses_honoured() -> Iterator[None]:
    """Makes the blocks of `assertRaises` and `pytest.raises` pauses too.

    An operation that raises has no result to check, and a compiled kernel may raise with other
    words, or from a thread in which an exception ends the process.
    """
    probe = unittest.TestCase()
    blocks: list[type] = [type(probe.assertRaises(Exception))]
    if (pytest := sys.modules.get("pytest")) is not None:
        blocks += [type(pytest.raises(Exception))]
    untraced: list[Any] = [_enter, _exit, Paused.__enter__, Paused.__exit__]
    with ExitStack() as stack:
        for block in blocks:
            protocol = _pausing(block)
            stack.enter_context(mock.patch.multiple(block, **protocol))
            untraced += protocol.values()
        stack.enter_context(dynamo.never_traced(untraced, nor_callees=False))
        yield


def _pausing(block: Any) -> dict[str, Any]:
    enter, leave = block.__enter__, block.__exit__
    return {
        "__enter__": lambda self: _enter(enter, self, expects_error=True),
        "__exit__": lambda self, *info: _exit(leave, self, info),
    }
