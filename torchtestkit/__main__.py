"""Runs the command line, which is `python -m torchtestkit` or `torchtestkit`."""

from __future__ import annotations

import argparse
import io
import sys
from collections.abc import Sequence

from ._base.errors import UsageError
from ._cli import compare, doctor, env, list_tests, migrate, report, run, watch, why

_COMMANDS = {
    "env": env,
    "doctor": doctor,
    "run": run,
    "list": list_tests,
    "watch": watch,
    "why": why,
    "report": report,
    "compare": compare,
    "migrate": migrate,
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="torchtestkit", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        about = command.__doc__
        own = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        command.add_arguments(own)
    arguments, others = parser.parse_known_args(argv)
    if others and "others" not in arguments:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    arguments.others = others
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(_COMMANDS[arguments.command].main(arguments))
    except UsageError as error:
        parser.exit(2, f"torchtestkit: {error}\n")


if __name__ == "__main__":
    sys.exit(main())
