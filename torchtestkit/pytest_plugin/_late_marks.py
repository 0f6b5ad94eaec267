"""Brings the runner each `xfail` mark that a child adds, as by `request.applymarker`."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from os import getpid
from pathlib import Path
from typing import Any

import pytest


def noting(item: pytest.Item, folder: str) -> Callable[..., None]:
    """Returns an `add_marker` for a child. It writes at once, since the child may be killed."""
    add = item.add_marker

    def add_marker(marker: Any, append: bool = True) -> None:
        add(marker, append)
        if (mark := item.own_markers[-1 if append else 0]).name == "xfail":
            # A condition may be any object. Only its truth matters, unless it is a string.
            conditions = [each if isinstance(each, str) else bool(each) for each in mark.args]
            name = f"xfail-{getpid()}-{len(item.own_markers)}"
            with suppress(pickle.PicklingError, AttributeError):  # `raises` is a local class.
                Path(folder, name).write_bytes(pickle.dumps((conditions, dict(mark.kwargs))))

    return add_marker


@contextmanager
def taking(item: pytest.Item, folder: str) -> Iterator[None]:
    """Surrounds the runner's call of `item`, after which pytest reads the marks again."""
    try:
        yield
    finally:
        for note in sorted(Path(folder).glob("xfail-*")):
            written = note.read_bytes()
            note.unlink()
            with suppress(Exception):  # The runner may lack the class that `raises` names.
                conditions, options = pickle.loads(written)
                item.add_marker(pytest.mark.xfail(*conditions, **options))
