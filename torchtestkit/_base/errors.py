"""Defines the error for misuse of the kit, the kit's warnings, and the hint for a misspelt name."""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Iterable

_SYNONYMS = {"gpu": "cuda", "hip": "cuda", "rocm": "cuda"}


class UsageError(Exception):
    """Says that the kit was used wrongly. The message says where, and what to write instead.

    No expected-failure mark excuses this error.

    Example:
        with self.assertRaisesRegex(UsageError, "rank < world_size"):
            with fake_world(rank=2, world_size=2):
                pass
    """

    __module__ = "torchtestkit"


def caution(text: str, file: str) -> None:
    """Shows a warning about `file`. It is not raised, so no filter can make it fail a test."""
    warnings.showwarning(RuntimeWarning(text), RuntimeWarning, file, 1, line="")


def suggest(word: object, choices: Iterable[str]) -> str:
    """Returns `Did you mean "cuda"? Known: cpu, cuda.`, without the guess if none is close."""
    known = {choice.lower(): choice for choice in choices}
    word = str(word).lower()
    close = difflib.get_close_matches(_SYNONYMS.get(word, word), known, n=1)
    guess = f'Did you mean "{known[close[0]]}"? ' if close else ""
    return f"{guess}Known: {', '.join(sorted(known.values()))}."
