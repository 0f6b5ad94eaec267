"""Prints the ids of the tests that would run, one to a line."""

from __future__ import annotations

import argparse
import os
import sys

from .._base import environment
from .._base.paths import short_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--skips] [--lines] [unittest's arguments]"
    parser.add_argument("--skips", action="store_true", help="add the skips, with their reasons")
    parser.add_argument("--lines", action="store_true", help="begin each with its file and line")
    parser.set_defaults(others=[])


def main(arguments: argparse.Namespace) -> int:
    from .._unittest.run_command.listing import listed

    environment.import_from_the_working_directory()
    tests, errors = listed(arguments.others)
    try:
        for test in tests:
            if test.skip is None or arguments.skips:
                place = arguments.lines and test.place
                lead = f"{short_path(place[0])}:{place[1]}: " if place else ""
                reason = "" if test.skip is None else f"  skipped: {' '.join(test.skip.split())}"
                print(f"{lead}{test.id}{reason}")
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.stderr.writelines(f"{error}\n" for error in errors)
    return 1 if errors else 0 if tests else 5
