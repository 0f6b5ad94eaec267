"""Runs unittest, and goes on in a fresh process after a dead device, a crash or a hang."""

from __future__ import annotations

import argparse

from .._unittest.run_command import restarts


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--after ID] [--max-restarts N] [unittest's arguments]"
    parser.add_argument(
        "--after", metavar="ID", help="leave out the tests up to and including this"
    )
    parser.add_argument("--max-restarts", metavar="N", type=_count, default=20, help="default: 20")
    parser.set_defaults(others=[])


def main(arguments: argparse.Namespace) -> int:
    return restarts.run(arguments.others, arguments.after, arguments.max_restarts)


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 up")
    return int(text)
