"""Prints the versions of Python and torch, the devices, and the active switches."""

from __future__ import annotations

import argparse
import sys

from .._ci.journal import environment


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--expect",
        metavar="TORCH",
        help="fail unless torch is stable, nightly, source, a release (2.13) or in a range (>=2.9)",
    )


def main(arguments: argparse.Namespace) -> int:
    found = environment.describe(with_devices=True)
    print("\n".join(environment.lines(found)))
    if found["torch"] != "none":
        from .. import _devices

        for line in environment.hardware():
            print(line)
        _devices.selected()  # Fails for a device that the job demands and lacks.
    if arguments.expect is not None and (problem := environment.mismatch(arguments.expect, found)):
        print(problem, file=sys.stderr)
        return 1
    return 0
