"""Renders a self-contained HTML page. Users' text reaches it as JSON, and is only set as text."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from importlib.resources import files
from typing import Any

from ..journal.reader import Result
from . import overview
from .causes import Group, grouped
from .document import Section, printable
from .merge import Merged


def as_page(merged: Merged) -> str:
    """Fills `page.html` with the report. Its script names the items of each cell and cause."""
    groups = grouped(merged.results)
    cause_of = {id(member): n for n, group in enumerate(groups) for member in group.members}
    # A job's label is too long to head a column, so several jobs are numbered.
    jobs = {label: f"job {n}" for n, label in enumerate(merged.jobs, 1) if len(merged.jobs) > 1}
    legend = [f"{name}: {label}" for label, name in jobs.items()] or list(merged.jobs)
    columns: dict[str, int] = {}
    texts = {"": 0}  # Most skips share a reason, which is stored once.
    rows: dict[str, list[list[Any]]] = {}
    for result in merged.results:
        row, column = _row(result), _column(result, jobs)
        cell = [
            columns.setdefault(column, len(columns)),
            "flaky" if result.flaky is not None and not result.is_problem else result.verdict.value,
            result.test,
            round(result.seconds, 3),
            int(result.is_simulated),
            texts.setdefault(_detail(result), len(texts)),
            texts.setdefault(result.rerun, len(texts)),
            cause_of.get(id(result), -1),
        ]
        rows.setdefault(row, []).append(cell)
    data = {
        "opening": _sections(overview.opening(merged, legend)),
        "causes": [_cause(group, jobs) for group in groups],
        "closing": _sections(overview.closing(merged)),
        "columns": list(columns),
        "texts": list(map(printable, texts)),
        "rows": sorted(rows.items()),
    }
    template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return template.replace("DATA", json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"))


def _sections(sections: Iterable[Section]) -> list[tuple[str, str]]:
    return [(section.title, printable("\n\n".join(section.blocks))) for section in sections]


def _cause(group: Group, jobs: dict[str, str]) -> list[Any]:
    example = overview.example_of(group)
    texts = str(group.cause), "\n".join(overview.facts_of(group)), example.rerun
    return [len(group.members), *map(printable, texts), example.test, _column(example, jobs)]


def _detail(result: Result) -> str:
    failures = result.failures or result.flaky or ()
    detail = "\n".join(failure["text"] for failure in failures) or result.reason
    if result.rerun:  # The page shows the command by itself.
        detail = detail.replace(f"Rerun: {result.rerun}", "").rstrip()
    lead = "It passed when it was tried again. At first:\n" if result.flaky else ""
    return lead + detail + (f"\nIt printed:\n{result.output}" if result.output else "")


def _axes(result: Result) -> list[str]:
    """Returns the words for the variant's device, dtype, size and mode, as its id spells them."""
    variant = result.variant
    axes = [variant.get("device"), variant.get("dtype")]
    axes += [f"ws{variant['world_size']}" if "world_size" in variant else None]
    return list(filter(None, [*axes, "compiled" if variant.get("compiled") else None]))


def _column(result: Result, jobs: dict[str, str]) -> str:
    words = ["simulated"] * result.poses_as_cuda + _axes(result)
    return (" ".join(words) or "test") + (f" ({jobs[result.job]})" if jobs else "")


def _row(result: Result) -> str:
    """Returns the id without the axes that the column shows, which leaves test and parameters."""
    if result.source is None:
        return result.test
    path, bracket, inside = result.test.partition("[")
    *module, cls, name = f".{path}".split(".")
    inside = inside.removesuffix("]")
    for axis in reversed(_axes(result)):
        if bracket and (
            found := list(re.finditer(rf"(^|[_-]){re.escape(axis)}(?=$|[_-])", inside))
        ):
            inside = (inside[: found[-1].start()] + inside[found[-1].end() :]).lstrip("-")
        else:
            name = name.removesuffix(f"_{axis}")
    owner = result.source.rpartition(".")[0]
    if not (owner and cls.startswith(owner)):  # A factory's class has been renamed.
        owner = cls.removesuffix(str(result.variant.get("device")).upper()) if owner else cls
    return ".".join([*module, owner, name]).lstrip(".") + (f"[{inside}]" if inside else "")
