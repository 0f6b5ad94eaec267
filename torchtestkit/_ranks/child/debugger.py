"""Makes `breakpoint()` work in a rank: pdb runs there, and the supervisor lends it the terminal."""

from __future__ import annotations

import io
import os
import sys
from typing import Any

from .link import Link


class _Terminal(io.StringIO):
    """Holds pdb's output until pdb asks for a line, and then sends the output as a prompt."""

    def __init__(self, link: Link) -> None:
        super().__init__()
        self._link = link

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        self._link.send(prompt=self.getvalue())
        self.seek(0)
        self.truncate()
        return self._link.typed.get()


def install(link: Link, label: str) -> None:
    def hook(*args: Any, **kwargs: Any) -> None:
        if os.environ.get("PYTHONBREAKPOINT") == "0":
            return
        import pdb

        terminal = _Terminal(link)
        debugger = pdb.Pdb(stdin=terminal, stdout=terminal, nosigint=True)
        debugger.prompt = f"(Pdb {label}) "
        debugger.set_trace(sys._getframe(1))

    sys.breakpointhook = hook
