"""Appends to a journal. Each record is one write, so a killed process loses at most one record."""

from __future__ import annotations

import json
import os
import secrets
import sys
import time
from collections.abc import Sequence
from os import write  # The name is bound now, because a test may mock `os.write`.
from pathlib import Path
from time import time as now
from typing import Any

from ... import _settings
from ..._base import descriptors
from ..._base.errors import UsageError
from ..._base.paths import from_root
from . import FORMAT, VERSION, environment

_encode = json.JSONEncoder(separators=(",", ":"), default=str, check_circular=False).encode


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.problem: str | None = None
        """Says why the journal stops short, once a write has failed. The tests go on."""
        descriptors.fill_standard_ones()
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        self._is_ours = True
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: setattr(self, "_is_ours", False))

    @classmethod
    def if_wanted(cls, runner: str) -> Journal | None:
        """Begins a journal if the settings ask for one, and otherwise returns `None`.

        Under torchrun all workers reach the same verdicts, so only worker 0 gets a journal.
        """
        folder = _settings.current().report
        if folder is None or (
            "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("RANK", "0") != "0"
        ):
            return None
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(6)}"
        try:
            os.makedirs(folder, exist_ok=True)
            journal = cls(Path(folder, f"{name}.jsonl"))
            journal.add(
                format=FORMAT,
                version=VERSION,
                name=name,
                runner=runner,
                at=now(),
                shard=_settings.current().shard,
                folder=os.path.dirname(from_root(os.path.abspath("file"))) or ".",
                arguments=sys.argv[1:],
            )
        except OSError as error:
            raise UsageError(_unwritable(folder, error)) from None
        if journal.problem is not None:
            raise UsageError(journal.problem)
        return journal

    def add(self, **record: Any) -> None:
        self._append(_encode(record))

    def _append(self, line: str) -> None:
        if self._is_ours and self.problem is None:
            data = f"{line}\n".encode()
            try:
                while data:
                    data = data[write(self._descriptor, data) :]
            except OSError as error:
                self.problem = f"{_unwritable(self.path.parent, error)} The journal is incomplete."

    def selection(self, split: str | None, due: dict[str, str]) -> None:
        if split is not None:
            self.add(split=split)
        if due:
            self.add(due=due)

    def plan(self, ids: Sequence[str]) -> None:
        self.add(
            environment=environment.describe(with_devices=True), switches=environment.switches()
        )
        self.add(plan=ids)

    def start(self, test: str) -> None:
        self._append(f'{{"start":{_encode(test)},"at":{now():.3f}}}')  # This beats `add` for speed.

    def finish(self, test: str, outcome: dict[str, Any]) -> None:
        self._append(_encode({"finish": test, **outcome}))

    def drop_torn_line(self) -> None:
        """Removes an unfinished last line, which a writer that was killed may have left."""
        os.truncate(self.path, self.path.read_bytes().rfind(b"\n") + 1)

    def close(self, *, is_whole: bool = True) -> None:
        if is_whole:
            self.add(end=now())
        os.close(self._descriptor)


def _unwritable(folder: object, error: OSError) -> str:
    return f"TORCHTESTKIT_REPORT={folder} cannot be written: {error.strerror}."
