"""Keeps the start and the end of what a test prints, for the journal, and passes it all on."""

from __future__ import annotations

import sys
from typing import Any

from .._ci.journal.records import TEXT_LIMIT, shortened

_STREAMS = ("stdout", "stderr")


class Printed:
    """Listens to `sys.stdout` and `sys.stderr` from its creation until `stop`."""

    def __init__(self) -> None:
        self._text = ""
        self._taps = {name: _Tap(getattr(sys, name), self) for name in _STREAMS}
        for name, tap in self._taps.items():
            if tap.stream is not None:
                setattr(sys, name, tap)

    def add(self, text: str) -> None:
        self._text += text
        if len(self._text) > 2 * TEXT_LIMIT:
            self._text = self._text[:TEXT_LIMIT] + self._text[-TEXT_LIMIT:]

    def stop(self) -> str:
        for name, tap in self._taps.items():
            if getattr(sys, name) is tap:  # Under `--buffer`, the runner has put its own back.
                setattr(sys, name, tap.stream)
        return shortened(self._text)


class _Tap:
    def __init__(self, stream: Any, printed: Printed) -> None:
        self.stream, self._printed = stream, printed

    def write(self, text: str) -> Any:
        written = self.stream.write(text)
        self._printed.add(text)
        return written

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)
