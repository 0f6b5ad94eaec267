"""Brings the ranks' records to the ledger. Under torchrun, worker 0 keeps the only ledger."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

from ..diagnosis.ledger import Ledger
from ..protocol.job import rank_file
from .torchrun import Team

_CHUNK = 1 << 16


class Records:
    def __init__(self, folder: Path, ranks: Iterable[int], size: int, team: Team | None) -> None:
        """`ranks` are those whose records are in `folder`, of the `size` that the test has."""
        self.ledger = Ledger(size)
        self.has_all = team is None or team.rank == 0
        """Whether the ledger hears of every rank. Otherwise it stays empty."""
        self._folder, self._team = folder, team
        self._offsets = dict.fromkeys(ranks, 0)
        self._chunks: Counter[int] = Counter()

    def read(self) -> None:
        """Passes on what the ranks have written since the last call.

        The ranks take turns, so that the ledger never holds one rank's whole backlog unmatched.
        """
        sources = [
            self._from_file(rank) if rank in self._offsets else self._from_team(rank)
            for rank in range(self.ledger.size)
        ]
        for turn in zip_longest(*sources):
            for rank, lines in enumerate(turn):
                if lines is not None:
                    self._pass_on(rank, lines)

    def _pass_on(self, rank: int, lines: list[Any]) -> None:
        self._chunks[rank] += 1
        if self._team is None or self.has_all:
            self.ledger.read(rank, lines)
        else:
            self._team.post(f"record/{self._chunks[rank]}", lines)

    def _from_file(self, rank: int) -> Iterator[list[Any]]:
        path = rank_file(self._folder, rank, "record")
        end = path.stat().st_size if path.exists() else 0  # A busy rank must not keep us here.
        while self._offsets[rank] < end:
            with path.open("rb") as file:
                file.seek(self._offsets[rank])
                written = file.read(_CHUNK).partition(b"\0")[0]
            if not (lines := written[: written.rfind(b"\n") + 1]):
                return
            self._offsets[rank] += len(lines)
            yield json.loads(b"[%b]" % b",".join(lines.splitlines()))

    def _from_team(self, rank: int) -> Iterator[list[Any]]:
        while self._team is not None and self.has_all:
            if (lines := self._team.take(f"record/{self._chunks[rank] + 1}", rank)) is None:
                return
            yield lines
