"""Finds out why a test fails: by itself, only after another, by its seed, or at random."""

from __future__ import annotations

import argparse
import contextlib

from ..run import count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s ID [--seeds N] [unittest's arguments, as in the run that failed]"
    parser.add_argument("id", metavar="ID", help="as list prints it")
    parser.add_argument("--seeds", metavar="N", type=count, default=100, help="default: 100")
    parser.set_defaults(others=[])


def main(arguments: argparse.Namespace) -> int:
    from .inquiry import Inquiry
    from .trials import Trials

    with contextlib.closing(Trials(arguments.id, arguments.others)) as trials:
        try:
            answer = Inquiry(trials, arguments.seeds).answer()
        except KeyboardInterrupt:
            return 130
    print("", *answer.lines, sep="\n")
    if answer.command is not None:
        print(f"To see it fail: {answer.command}")
    return 0 if answer.command is not None else 1
