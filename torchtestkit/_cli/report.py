"""Merges journals, groups failures by cause, and fails if a test failed or results are missing."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path

from .._base.errors import UsageError
from .._base.garbage_collector import collector_paused
from .._ci.journal import reader
from .._ci.reports import document, excuses, junit, overview, page
from .._ci.reports.merge import merge


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", metavar="DIR", help="searched to any depth")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--markdown", action="store_true", help="print Markdown, for a job summary")
    output.add_argument(
        "--known-failures", action="store_true", help="print entries that excuse them"
    )
    parser.add_argument("--junit", metavar="FILE", type=Path, help="also write JUnit XML")
    parser.add_argument("--html", metavar="FILE", type=Path, help="also write a page with a grid")


@collector_paused()  # Results hold no cycles, and collecting a million of them is not linear.
def main(arguments: argparse.Namespace) -> int:
    merged = merge(reader.read(arguments.folders))
    if arguments.junit:
        _write(arguments.junit, junit.as_junit(merged))
    if arguments.html:
        _write(arguments.html, [page.as_page(merged)])
    if arguments.known_failures:
        sys.stdout.buffer.writelines(entry.encode() for entry in excuses.as_known_failures(merged))
        sys.stderr.writelines(f"Incomplete: {gap}\n" for gap in merged.gaps)
    else:
        render = document.as_markdown if arguments.markdown else document.as_text
        sys.stdout.write(render(overview.sections(merged)))
    return 0 if merged.is_green else 1


def _write(path: Path, parts: Iterable[str]) -> None:
    if path.suffix == ".jsonl":
        raise UsageError(f"{path} is the name of a journal. Choose another.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", encoding="utf-8") as file:
            file.writelines(parts)
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}.") from None
