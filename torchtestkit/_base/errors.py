"""The error for misuse, and the hint that goes with a misspelt name."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

_SYNONYMS = {"gpu": "cuda", "hip": "cuda", "rocm": "cuda"}


class UsageError(Exception):
    """The kit was used wrongly. The message says where, and what to write instead."""

    __module__ = "torchtestkit"


def suggest(word: object, choices: Iterable[str]) -> str:
    """Returns `Did you mean "cuda"? Known: cpu, cuda.`, without the guess if none is close."""
    known = {choice.lower(): choice for choice in choices}
    word = str(word).lower()
    close = difflib.get_close_matches(_SYNONYMS.get(word, word), known, n=1)
    guess = f'Did you mean "{known[close[0]]}"? ' if close else ""
    return f"{guess}Known: {', '.join(sorted(known.values()))}."
