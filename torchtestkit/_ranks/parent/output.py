"""Passes on what ranks print and warn of, through the streams that the runner captures."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path

from ..._processes.channel import Message
from ..protocol import wire
from ..protocol.job import rank_file


class Relay:
    def __init__(self, folder: Path, ranks: Iterable[int], *, labelled: bool) -> None:
        self._folder, self._labelled = folder, labelled
        self._sent = {(rank, kind): 0 for rank in ranks for kind in ("stdout", "stderr")}
        self._warned: list[Message] = []

    def warn(self, warning: Message) -> None:
        """Shows a warning once for all ranks, which have already applied the runner's filters."""
        if warning not in self._warned:
            self._warned.append(warning)
            warnings.showwarning(*wire.decode_warning(warning))

    def forward(self, *, final: bool = False) -> None:
        """Passes on new output. Until `final`, only whole lines go, so ranks never share a line."""
        for (rank, kind), sent in self._sent.items():
            try:
                with rank_file(self._folder, rank, kind).open("rb") as file:
                    file.seek(sent)
                    data = file.read()
            except FileNotFoundError:
                continue
            if data := data if final else data[: data.rfind(b"\n") + 1]:
                self._sent[rank, kind] += len(data)
                lines = data.decode(errors="replace").removesuffix("\n").split("\n")
                label = f"[rank {rank}] " if self._labelled else ""
                _write(kind, "".join(f"{label}{line}\n" for line in lines))


def _write(kind: str, text: str) -> None:
    stream = getattr(sys, kind)
    encoding = getattr(stream, "encoding", None) or "utf-8"
    # The stream may be absent, closed, or a pipe whose reader has gone. That is no test's fault.
    with contextlib.suppress(AttributeError, OSError, ValueError):
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
