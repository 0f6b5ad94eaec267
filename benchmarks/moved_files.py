"""Counts the files that `migrate` would move in each folder, and what holds the others back.

    python benchmarks/moved_files.py FOLDER...

Each folder is one project, and is never changed. A file counts if it uses the old helpers for
something that compat stands for. The status is 1 if fewer than three files in four move.
"""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

from common import Claim

_FILE = re.compile(
    r"(?m)^\S.*: (would be migrated|left whole|cannot be \w+).*(?:\n  (?:line \d+: )?(.*))?"
)
_PARTICULARS = re.compile(r"(?<![\w.])(?!torchtestkit)(\S*\w[._]\w|[A-Z]\w*[A-Z]|Test|_\w)[\w./]*")
"""Names and paths are left out of a reason, so that reasons of one kind are counted together."""


def count(folder: Path) -> tuple[int, Counter[str]]:
    """Returns how many files would move, and the first reason of each file that would not."""
    command = [sys.executable, "-m", "torchtestkit", "migrate", "--check", str(folder)]
    report = subprocess.run(command, capture_output=True, text=True).stderr
    if "\nFiles: " not in f"\n{report}":
        raise SystemExit(report)
    moved, reasons = 0, Counter[str]()
    for outcome, reason in _FILE.findall(report):
        if outcome == "would be migrated":
            moved += 1
        else:
            reasons[_PARTICULARS.sub("X", reason or outcome)] += 1
    return moved, reasons


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folders", type=Path, nargs="+")
    all_moved, all_reasons = 0, Counter[str]()
    for folder in parser.parse_args().folders:
        moved, reasons = count(folder)
        print(f"{folder}: {moved} of {moved + reasons.total()}", flush=True)
        all_moved += moved
        all_reasons += reasons
    if not (total := all_moved + all_reasons.total()):
        raise SystemExit("No file there uses the old helpers.")
    for reason, files in all_reasons.most_common():
        print(f"{files:6}  {reason}")
    claim = Claim("files that migrate moves", 100 * all_moved / total, at_least=75, unit="%")
    print(f"{all_moved} of {total} files move: {claim.value:.1f}%.")
    claim.record()
    return 0 if claim.holds else 1


if __name__ == "__main__":
    sys.exit(main())
