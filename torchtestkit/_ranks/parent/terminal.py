"""Lends the runner's terminal to the debuggers of ranks, one at a time."""

from __future__ import annotations

import sys
from dataclasses import dataclass


@dataclass
class PostMortem:
    """Says what the runner wants for the current test's children, and what came of it."""

    is_wanted: bool = False
    was_held: bool = False
    has_quit: bool = False
    """Whether the user left the debugger with `quit`, which asks to end the run."""


post_mortem = PostMortem()


class Prompts:
    """Keeps the other ranks' prompts waiting until the rank that has the terminal runs again."""

    def __init__(self) -> None:
        self._waiting: dict[int, str] = {}
        self._holder: int | None = None

    def add(self, rank: int, prompt: str) -> None:
        self._waiting[rank] = prompt

    def leave(self, rank: int) -> None:
        self._waiting.pop(rank, None)
        if rank == self._holder:
            self._holder = None

    def next(self) -> tuple[int, str] | None:
        """Returns the rank whose turn it is, with its prompt, if that rank wants a line."""
        rank = next(iter(self._waiting), None) if self._holder is None else self._holder
        if rank not in self._waiting or rank is None:
            return None
        self._holder = rank
        return rank, self._waiting.pop(rank)


def converse(prompt: str) -> str:
    """Shows a rank's debugger prompt, and reads a line. The original streams get past `-b`."""
    if sys.__stdout__ is None or sys.__stdin__ is None:
        return ""
    sys.__stdout__.write(prompt)
    sys.__stdout__.flush()
    return sys.__stdin__.readline()
