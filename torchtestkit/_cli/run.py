"""Runs unittest, and goes on in a fresh process after a dead device, a crash or a hang."""

from __future__ import annotations

import argparse
import os
import sys

from .. import _settings
from .._base.errors import UsageError
from .._processes import control
from .._unittest.run_command import command
from .._unittest.run_command.last_run import LastRun
from .._unittest.run_command.ledger import LEAVING, LOADING

_MOST_JOBS = 256


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s [-j N] [--failed] [--after ID] [--max-restarts N] [unittest's arguments]"
    )
    add_jobs(parser)
    parser.add_argument("--failed", action="store_true", help="run what failed the last time")
    parser.add_argument(
        "--after", metavar="ID", help="leave out the tests up to and including this"
    )
    parser.add_argument("--max-restarts", metavar="N", type=count, default=20, help="default: 20")
    parser.set_defaults(others=[])


def add_jobs(parser: argparse.ArgumentParser) -> None:
    about = "how many tests run at once: a number, or auto for one on each core"
    parser.add_argument("--jobs", "-j", metavar="N", type=_jobs, default=1, help=about)


def main(arguments: argparse.Namespace) -> int:
    others, only = arguments.others, None
    if arguments.failed:
        if (last := LastRun.load()) is None:
            raise UsageError("--failed needs an earlier torchtestkit run from this folder.")
        if not last.failed:
            print("No test failed in the last run.", file=sys.stderr)
            return 0
        others = _as_in(last, others)
        only = None if {LOADING, LEAVING} & {*last.failed} else last.failed
    request = command.Request(others, arguments.after, arguments.max_restarts, arguments.jobs, only)
    return command.run(request)


def _as_in(last: LastRun, given: list[str]) -> list[str]:
    """Sets the last run's switches, and returns its arguments, unless new ones replace them."""
    for name, value in last.variables.items():
        if name not in ("TORCHTESTKIT_SHARD", "TORCHTESTKIT_REPORT"):
            os.environ.setdefault(name, value)
    _settings.configure({}, ())
    if not all(word.startswith("-") for word in given):
        return given
    return [*last.arguments, *(word for word in given if word not in last.arguments)]


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 up")
    return int(text)


def _jobs(text: str) -> int:
    if text == "auto":
        return min(control.cores(), _MOST_JOBS)
    if not (text.isdecimal() and 1 <= int(text) <= _MOST_JOBS):
        raise argparse.ArgumentTypeError(f"{text!r} is not auto or a number from 1 to {_MOST_JOBS}")
    return int(text)
