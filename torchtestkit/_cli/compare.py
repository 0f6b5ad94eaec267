"""Shows what changed between the journals of two runs, and fails if there are new failures."""

from __future__ import annotations

import argparse
import math
import sys

from .._ci.journal import reader
from .._ci.reports import document
from .._ci.reports.comparison import Limits, compare
from .._ci.reports.merge import merge


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("base", metavar="BASE")
    parser.add_argument("head", metavar="HEAD")
    parser.add_argument(
        "--max-slowdown",
        metavar="RATIO",
        type=_ratio,
        help="also fail if the total or one test takes over so many times as long: 1.5, or 50%%",
    )
    parser.add_argument(
        "--noise",
        metavar="SECONDS",
        type=_seconds,
        default=0.25,
        help="ignore smaller changes of time (default: 0.25)",
    )
    parser.add_argument("--markdown", action="store_true", help="print Markdown, for a job summary")


def main(arguments: argparse.Namespace) -> int:
    base, head = (merge(reader.read([place])) for place in (arguments.base, arguments.head))
    sections, is_acceptable = compare(base, head, Limits(arguments.noise, arguments.max_slowdown))
    sys.stdout.write((document.as_markdown if arguments.markdown else document.as_text)(sections))
    return 0 if is_acceptable else 1


def _ratio(text: str) -> float:
    ratio = 1 + _number(text[:-1]) / 100 if text.endswith("%") else _number(text.removesuffix("x"))
    if not 1 <= ratio < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is no ratio from 1 up. Write 1.5, or 50%")
    return ratio


def _seconds(text: str) -> float:
    if not 0 <= _number(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is no number of seconds")
    return _number(text)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
