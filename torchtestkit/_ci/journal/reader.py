"""Reads journals back, one run for each file."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..._base.errors import UsageError
from ..._outcomes.events import Kind
from . import FORMAT, VERSION

PROBLEMS = (Kind.FAILURE, Kind.ERROR, Kind.UNEXPECTED_SUCCESS)

_OPENING = f'{{"format":"{FORMAT}"'.encode()
_KINDS = {kind.value: kind for kind in Kind}
_NOTHING: dict[str, Any] = {}


@dataclass(slots=True)
class Result:
    """Holds a journal's `finish` record, which says how one test ended."""

    test: str
    verdict: Kind
    seconds: float
    reason: str
    failures: list[dict[str, Any]] | None
    rerun: str
    source: str | None
    variant: dict[str, Any]
    scope: str | None
    """If this result is of an import or a teardown, its tests' ids begin with this prefix."""
    flaky: list[dict[str, Any]] | None = None
    """The failures of the first attempt, if the test failed and then did not."""
    is_simulated: bool = False
    poses_as_cuda: bool = False
    """Whether the id says nothing of the simulation, since a real GPU's result has the same."""
    job: str = ""
    output: str = ""
    """This is what a failed test printed, without the middle if that was much."""

    @property
    def device(self) -> str | None:
        """Returns the variant's device as a report shows it."""
        device = self.variant.get("device")
        return f"simulated {device}" if device and self.poses_as_cuda else device

    @property
    def is_problem(self) -> bool:
        return self.verdict in PROBLEMS


@dataclass
class Run:
    path: Path
    name: str = ""
    began: float = 0.0
    folder: str = ""
    arguments: list[str] = field(default_factory=list)
    shard: tuple[int, int] | None = None
    split: str | None = None
    environment: dict[str, str] = field(default_factory=dict)
    switches: dict[str, str] = field(default_factory=dict)
    pending: dict[str, bool] = field(default_factory=dict)
    """This maps each test that was planned and has not finished to whether it has started."""
    results: dict[str, Result] = field(default_factory=dict)
    due: dict[str, str] = field(default_factory=dict)
    """This maps each known failure that must match a test to the prefix of that test's id."""
    matched: set[str] = field(default_factory=set)
    has_ended: bool = False


def read(places: Iterable[str]) -> list[Run]:
    """Returns the runs whose journals are in `places`, oldest first.

    Folders are searched to any depth, and a copy of a journal counts once.
    """
    runs: dict[str, Run] = {}
    for place in map(Path, places):
        if not place.exists():
            raise UsageError(f"{place} does not exist.")
        files = sorted(place.rglob("*.jsonl")) if place.is_dir() else [place]
        if not files:
            raise UsageError(
                f"{place} holds no journal. Run tests with TORCHTESTKIT_REPORT={place}."
            )
        for run in map(_read_run, files):
            known = runs.setdefault(run.name, run)
            if (run.has_ended, len(run.results)) > (known.has_ended, len(known.results)):
                runs[run.name] = run
    return sorted(runs.values(), key=lambda run: run.began)


def _read_run(path: Path) -> Run:
    run, number = Run(path, name=str(path)), 0
    variants: dict[str, dict[str, Any]] = {}
    try:
        for number, record in enumerate(_records(path), 1):
            if number == 1:
                _take_header(run, record)
            else:
                _take(run, record, variants)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    except (AttributeError, LookupError, TypeError, ValueError):
        raise UsageError(f"{path}, line {number}: this record is damaged.") from None
    return run


def _records(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                yield json.loads(line)
            except ValueError:
                if number == 1 and not _OPENING.startswith(line[: len(_OPENING)]):
                    raise UsageError(f"{path} is not a journal of torchtestkit.") from None
                if file.read().strip():  # Only the last line can have been torn.
                    raise UsageError(f"{path}, line {number}: this record is damaged.") from None


def _take_header(run: Run, record: Any) -> None:
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise UsageError(f"{run.path} is not a journal of torchtestkit.")
    if record["version"] > VERSION:
        raise UsageError(
            f"{run.path} is in version {record['version']} of the format, and this torchtestkit "
            f"reads up to {VERSION}. Upgrade it."
        )
    run.name, run.began = record["name"], float(record["at"])
    run.folder, run.arguments = str(record.get("folder", "")), list(record.get("arguments", ()))
    run.shard = record["shard"] and (int(record["shard"][0]), int(record["shard"][1]))


def _take(run: Run, record: dict[str, Any], variants: dict[str, dict[str, Any]]) -> None:
    if "start" in record:
        run.pending[record["start"]] = True
    elif "finish" in record:
        result = _result(record, variants)
        # A test that names no device may spell "cuda" in its own code.
        if run.environment.get("simulated") == "cuda" and result.variant.get("device") != "cpu":
            result.is_simulated = result.poses_as_cuda = True
        run.pending.pop(result.test, None)
        run.matched.update(record.get("known", ()))
        earlier = run.results.get(result.test)
        if earlier is None or not earlier.is_problem:  # Two tests may share an id.
            run.results[result.test] = result
    elif "plan" in record:
        run.pending = dict.fromkeys(record["plan"], False) | run.pending
    elif "environment" in record:
        run.environment, run.switches = dict(record["environment"]), dict(record["switches"])
    elif "split" in record:
        run.split = record["split"]
    elif "due" in record:
        run.due = dict(record["due"])
    elif "end" in record:
        run.has_ended = True


def _result(record: dict[str, Any], variants: dict[str, dict[str, Any]]) -> Result:
    """Builds a `Result` that shares its variant and texts with others, which saves most memory."""
    variant, source = record.get("variant", _NOTHING), record.get("source")
    return Result(
        record["finish"],
        _KINDS[record["verdict"]],
        float(record.get("seconds", 0)),
        sys.intern(record.get("reason", "")),
        record.get("failures"),
        record.get("rerun", ""),
        source and sys.intern(source),
        variants.setdefault(repr(variant), variant),
        record.get("scope"),
        record.get("flaky"),
        bool(record.get("simulated")),
        output=record.get("output", ""),
    )
