"""Defines the job: all that a child needs to run one test. A job travels as a file in a folder."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._base.module_files import ModuleFile
from ..._processes.channel import LOOPBACK
from ..._processes.surroundings import Surroundings
from .repeats import Changes

START_AFRESH = "start afresh"
"""With this refusal a server asks to be replaced, because a fixture has made it unsafe to fork."""


@dataclass(frozen=True)
class Group:
    """Describes a test's default process group to the ranks on this machine."""

    world_size: int
    device: str
    backend: str
    auto_init: bool
    host: str
    port: int
    store_file: str | None
    """The ranks meet in this file. If it is `None`, they span machines and meet at `port`."""
    shared_dir: str
    first_local_rank: int
    """This is the number of the first rank on this machine."""
    local_world_size: int

    def local_rank(self, rank: int) -> int:
        return rank - self.first_local_rank


@dataclass(frozen=True)
class Job:
    test_id: str
    module: ModuleFile
    holder: str
    front_end: str
    session: Mapping[str, Any] | None
    """With `module`, `holder` and `front_end`, this is the test's `Address`."""
    case: str
    """This is the name of the case to run."""
    imports: list[ModuleFile]
    """Importing these modules registers devices, guards or state.

    They are in the runner's order.
    """
    registrations: list[dict[str, Any]]
    """The child must have these guards and this state too: see `registrations.py`."""

    ranks: list[int]
    """This machine starts these ranks. An isolated process counts as rank 0."""
    group: Group | None
    """This is `None` for an isolated test."""
    threads: int
    seconds: float
    port: int
    token: str
    surroundings: Surroundings
    steps: dict[str, Changes]
    """What the runner's import and fixtures changed in those surroundings: see `repeats.py`."""
    absl_flags: list[str] | None
    warning_filters: list[list[Any]]
    coverage: dict[str, Any] | None
    post_mortem: bool
    """Whether a problem opens the debugger, as under `pytest --pdb`."""

    def save(self, folder: Path) -> None:
        (folder / "job.json").write_text(json.dumps(self, default=vars), encoding="ascii")

    @classmethod
    def load(cls, folder: Path) -> Job:
        fields = json.loads((folder / "job.json").read_text(encoding="ascii"))
        fields.update(
            module=ModuleFile(*fields["module"]),
            imports=[ModuleFile(*module) for module in fields["imports"]],
            group=fields["group"] and Group(**fields["group"]),
            surroundings=Surroundings(**fields["surroundings"]),
        )
        return cls(**fields)


def rank_file(folder: Path, rank: int, kind: str) -> Path:
    """Returns where a rank writes its `stdout`, `stderr`, `stacks`, `record` or `coverage`."""
    return folder / f"rank{rank}.{kind}"


def is_loopback(host: str) -> bool:
    return host in ("localhost", LOOPBACK, "::1")
