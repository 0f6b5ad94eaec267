"""Renders a self-contained HTML page. Users' text reaches it as JSON, and is only set as text."""

from __future__ import annotations

import json
from importlib.resources import files
from typing import Any

from ..journal.reader import Result
from .document import printable
from .merge import Merged
from .overview import sections


def as_page(merged: Merged) -> str:
    columns: dict[str, int] = {}
    rows: dict[str, list[list[Any]]] = {}
    for result in merged.results:
        row, axes = _place(result)
        column = " ".join(axes) or ("simulated" if result.poses_as_cuda else "test")
        column += f" ({result.job})" if len(merged.jobs) > 1 else ""
        detail, verdict = _detail(result), "flaky" if result.flaky else result.verdict.value
        cell = [columns.setdefault(column, len(columns)), verdict, result.test]
        rows.setdefault(row, []).append([*cell, result.seconds, printable(detail), result.rerun])
    data = {
        "sections": [[s.title, list(map(printable, s.blocks))] for s in sections(merged)],
        "columns": list(columns),
        "rows": sorted(rows.items()),
    }
    template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return template.replace("DATA", json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"))


def _detail(result: Result) -> str:
    failures = result.failures or result.flaky or ()
    detail = "\n".join(failure["text"] for failure in failures) or result.reason
    lead = "It passed when it was tried again. At first:\n" if result.flaky else ""
    return lead + detail + (f"\nIt printed:\n{result.output}" if result.output else "")


def _place(result: Result) -> tuple[str, list[str]]:
    """Returns a result's row (its test and parameters) and its column (the other axes)."""
    if result.source is None:
        return result.test, []
    variant = result.variant
    axes = [variant.get("device"), variant.get("dtype")]
    axes += [f"ws{variant['world_size']}" if "world_size" in variant else None]
    axes += ["compiled" if variant.get("compiled") else None]
    *module, cls, name = result.test.split(".")
    for axis in filter(None, reversed(axes)):
        name = name.removesuffix(f"_{axis}")
    owner = result.source.rpartition(".")[0]
    if not cls.startswith(owner):  # A factory's class has been renamed.
        owner = cls.removesuffix(str(variant.get("device")).upper())
    return ".".join([*module, owner, name]), list(filter(None, [result.device, *axes[1:]]))
