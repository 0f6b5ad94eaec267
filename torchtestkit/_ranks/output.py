"""Passes on what ranks print, labelled, through the streams that the runner captures."""

from __future__ import annotations

import sys
from pathlib import Path

from .job import rank_file


class Relay:
    def __init__(self, folder: Path, world_size: int) -> None:
        self._folder = folder
        self._sent = {(r, kind): 0 for r in range(world_size) for kind in ("stdout", "stderr")}

    def forward(self, *, final: bool = False) -> None:
        """Whole lines alone until the end, so that two ranks never share one."""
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
                _write(kind, "".join(f"[rank {rank}] {line}\n" for line in lines))


def _write(kind: str, text: str) -> None:
    stream = getattr(sys, kind)
    encoding = getattr(stream, "encoding", None) or "utf-8"
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()
