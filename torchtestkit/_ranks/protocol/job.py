"""The job: all that a child needs in order to run one test. It travels as a file in a folder."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._base.module_files import ModuleFile
from ..._processes.channel import LOOPBACK
from ..._processes.surroundings import Surroundings


@dataclass(frozen=True)
class Group:
    """A test's default process group, as its ranks on this machine are told about it."""

    world_size: int
    device: str
    backend: str
    auto_init: bool
    host: str
    port: int
    shared_dir: str
    first_local_rank: int
    """The number of the first rank on this machine."""
    local_world_size: int

    def local_rank(self, rank: int) -> int:
        return rank - self.first_local_rank


@dataclass(frozen=True)
class Job:
    test_id: str
    module: ModuleFile
    holder: str
    front_end: str
    """With `module` and `holder`, this is the test's `Address`."""
    case: str
    """The name of the variant."""
    imports: list[ModuleFile]
    """The modules whose import registers a device, a guard or some state, in the runner's order."""
    registrations: list[dict[str, Any]]
    """The guards and the state that the child must have too: see `registrations.py`."""

    ranks: list[int]
    """The ranks that this machine starts. An isolated process counts as rank 0."""
    group: Group | None
    """This is `None` for an isolated test."""
    threads: int
    seconds: float
    port: int
    token: str
    surroundings: Surroundings
    warning_filters: list[list[Any]]
    coverage: dict[str, Any] | None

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
    """Returns where a rank writes its `stdout`, `stderr`, `stacks` or `coverage`."""
    return folder / f"rank{rank}.{kind}"


def is_loopback(host: str) -> bool:
    return host in ("localhost", LOOPBACK, "::1")
