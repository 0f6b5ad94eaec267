"""Describes a process that died: how it ended, and where the user's code was."""

from __future__ import annotations

import re
import signal
import unittest

from .._base.stacks import with_source
from .tracebacks import is_plumbing

_FRAME = re.compile(r'\s*File "(.*)", line ')
_RUNNERS = (unittest.__file__.removesuffix("__init__.py"), "<string>", "<frozen runpy>")


def describe(who: str, status: int, when: str) -> str:
    if status >= 0:
        return f"{who} exited with status {status} {when}."
    names = {number.value: number.name for number in signal.Signals}
    killer = names.get(-status, f"signal {-status}")
    hint = " The out-of-memory killer sends that." if killer == "SIGKILL" else ""
    return f"{who} was killed by {killer} {when}.{hint}"


def users_stacks(dump: str) -> str:
    """Returns faulthandler's stacks without the kit's frames, in the order of a traceback."""
    threads = []
    for block in dump.split("\n\n"):
        frames = [
            with_source(line)
            for line in reversed(block.splitlines())
            if (frame := _FRAME.match(line))
            and not is_plumbing(frame[1])
            and not frame[1].startswith(_RUNNERS)
        ]
        if frames:
            threads.append("\n".join(["Stack (most recent call last):", *frames]))
    return "\n".join(reversed(threads))
