"""Remembers what failed in the last `run` from this folder, and how long each test took.

The file is a cache, and lies with Python's own, which projects keep out of version control.
"""

from __future__ import annotations

import contextlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path

_FILE = Path("__pycache__", "torchtestkit-last-run.json")


@dataclass
class LastRun:
    arguments: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    """These are the switches that the run set, without which some of its tests do not exist."""
    failed: list[str] = field(default_factory=list)
    """Each is the id of a test, or of a class or module whose fixture or import failed."""
    seconds: dict[str, float] = field(default_factory=dict)

    @classmethod
    def load(cls) -> LastRun | None:
        with contextlib.suppress(OSError, ValueError, TypeError):
            return cls(**json.loads(_FILE.read_bytes()))
        return None

    def save(self) -> None:
        with contextlib.suppress(OSError):  # The folder may be read-only.
            _FILE.parent.mkdir(exist_ok=True)
            (draft := _FILE.with_suffix(f".{os.getpid()}")).write_text(json.dumps(vars(self)))
            draft.replace(_FILE)
