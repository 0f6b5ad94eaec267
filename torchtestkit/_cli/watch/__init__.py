"""Runs the tests, and again on each save, from a process that has torch imported already."""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import signal

from ..._base.errors import UsageError
from ..run import add_jobs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-j N] [unittest's arguments]\n       %(prog)s pytest [its arguments]"
    add_jobs(parser)
    parser.set_defaults(others=[])


def main(arguments: argparse.Namespace) -> int:
    is_pytest = arguments.others[:1] == ["pytest"]
    if importlib.util.find_spec("watchfiles") is None:
        raise UsageError(
            'watch needs watchfiles. Write pip install watchfiles, or pip install ".[watch]".'
        )
    if is_pytest and importlib.util.find_spec("pytest") is None:
        raise UsageError("pytest is not installed. For unittest's tests, leave the word out.")
    if is_pytest and arguments.jobs > 1:
        raise UsageError("-j is for unittest's tests. For pytest, write -n, with pytest-xdist.")
    from . import rounds
    from .loop import Loop

    others = arguments.others
    each = rounds.OfPytest(others[1:]) if is_pytest else rounds.OfUnittest(others, arguments.jobs)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with contextlib.closing(Loop(each)) as loop, contextlib.suppress(KeyboardInterrupt):
        loop.for_ever()
    return 128 + signal.SIGINT
