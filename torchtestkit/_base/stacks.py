"""Makes the stacks that faulthandler writes read as a traceback does.

The watchdog's script loads this file by its path, so it uses the standard library alone.
"""

from __future__ import annotations

import linecache
import re

_FRAME = re.compile(r'(\s*)File "(.*)", line (\d+) in .*')


def with_source(line: str) -> str:
    """Adds the source to a line of faulthandler's that names a frame, as a traceback shows it."""
    frame = _FRAME.fullmatch(line)
    source = frame and linecache.getline(frame[2], int(frame[3])).strip()
    return f"{line}\n{frame[1]}  {source}" if frame and source else line
