"""Finds the line of the user's code that a thread of a rank has reached."""

from __future__ import annotations

import functools
import os
from types import FrameType

from ..._base.paths import is_installed
from ..._devices.folders import PYTHON, TORCH
from ..._outcomes.tracebacks import is_plumbing

_GENERATED = f"{os.sep}torchinductor_"


def users_place(frame: FrameType | None) -> tuple[str, int]:
    """Returns the project's innermost line. If the tests are installed, a library's has to do."""
    library = None
    while frame is not None:
        owner = _owner(file := frame.f_code.co_filename)
        if owner == "project":
            return file, frame.f_lineno or 0
        if owner == "library" and library is None:
            library = file, frame.f_lineno or 0
        frame = frame.f_back
    return library or ("", 0)


@functools.lru_cache(maxsize=4096)
def _owner(file: str) -> str | None:
    if file.startswith((TORCH, "<")) or _GENERATED in file or is_plumbing(file):
        return None
    if is_installed(file):
        return "library"
    return None if file.startswith(PYTHON) else "project"
