"""Rewrites imports of torch.testing._internal to use torchtestkit.compat."""

from __future__ import annotations

import argparse
import difflib
import io
import sys
from collections import Counter
from pathlib import Path

from .._base.garbage_collector import collector_paused
from .migration import files, links, side_imports
from .migration.plan import Plan
from .migration.text import Text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", type=Path, nargs="+", help="files, or folders")
    parser.add_argument(
        "--check", action="store_true", help="write nothing; the status is 1 if a file would change"
    )
    parser.add_argument("--diff", action="store_true", help="write nothing; print the changes")


@collector_paused()  # Every file's tree lives to the end, so a collection would find nothing.
def main(arguments: argparse.Namespace) -> int:
    """Migrates the files. Messages go to standard error, so that `--diff` prints a clean patch."""
    plans: dict[Path, Plan] = {}
    troubles = 0
    for path in files.find(arguments.paths):
        try:
            plans[path] = Plan(Text(path.read_bytes()))
        except (OSError, SyntaxError, ValueError, RecursionError) as error:
            troubles += 1
            _say(f"{path}: cannot be read: {_describe(error)}")
    changing = links.hold_together(plans)
    side_imports.add_to(plans[path] for path in changing)

    is_dry = arguments.check or arguments.diff
    done = "would be migrated" if is_dry else "migrated"
    counts = Counter[str]()
    for path, plan in plans.items():
        if plan.obstacles:
            counts["left whole"] += 1
            _say("\n  ".join([f"{path}: left whole", *plan.obstacles]))
        elif path in changing:
            try:
                if (edited := plan.edited()) is None:
                    continue
                _carry_out(path, plan.text.data, edited, arguments.diff, is_dry)
            except (OSError, SyntaxError, ValueError) as error:
                troubles += 1
                _say(f"{path}: cannot be written: {_describe(error)}")
                continue
            counts[done] += 1
            kept = f"; on the old import: {', '.join(plan.kept)}" if plan.kept else ""
            _say(f"{path}: {done}{kept}")
    _say(
        f"Files: {counts[done]} {done}, {counts['left whole']} left whole, "
        f"{troubles} with errors, {len(plans) - counts.total()} with nothing to move."
    )
    return 2 if troubles else 1 if arguments.check and counts[done] else 0


def _carry_out(path: Path, old: bytes, new: bytes, show: bool, is_dry: bool) -> None:
    if show:
        name = path.as_posix().encode(errors="surrogateescape")
        sides = (_lines(old), _lines(new))
        for line in difflib.diff_bytes(difflib.unified_diff, *sides, name, name):
            ending = b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n"
            sys.stdout.buffer.write(line + ending)
        sys.stdout.buffer.flush()
    if not is_dry:
        files.replace(path, new)


def _lines(data: bytes) -> list[bytes]:
    """Splits `data` into lines as `patch` does, where a carriage return ends no line."""
    return io.BytesIO(data).readlines()


def _describe(error: Exception) -> str:
    if isinstance(error, SyntaxError):
        return f"line {error.lineno}: {error.msg}" if error.lineno else str(error.msg)
    return str(getattr(error, "strerror", None) or error)


def _say(text: str) -> None:
    print(text, file=sys.stderr)
