"""The command line: `python -m torchtestkit`, or `torchtestkit`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from ._errors import UsageError
from ._run import supervisor


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="torchtestkit", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)
    about = "runs unittest, and goes on in a fresh process after a dead device, a crash or a hang"
    run = commands.add_parser(
        "run",
        help=about,
        description=f"It {about}. All other arguments are those of python -m unittest.",
        usage="%(prog)s [--after ID] [--max-restarts N] [unittest's arguments]",
        allow_abbrev=False,
    )
    run.add_argument("--after", metavar="ID", help="leave out the tests up to and including this")
    run.add_argument("--max-restarts", metavar="N", type=_count, default=20, help="default: 20")
    known, others = parser.parse_known_args(argv)
    try:
        return supervisor.run(others, known.after, known.max_restarts)
    except UsageError as error:
        parser.exit(2, f"torchtestkit: {error}\n")


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 up")
    return int(text)


if __name__ == "__main__":
    sys.exit(main())
