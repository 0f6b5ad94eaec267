"""Proves the kit's promises on this machine's devices, by running small real tests."""

from __future__ import annotations

import argparse
import contextlib
import json
import signal
import sys
import time
from collections import Counter
from typing import TYPE_CHECKING

from ..._base.errors import UsageError
from ..._ci.journal import environment

if TYPE_CHECKING:
    from .examination import Finding


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("promises", nargs="*", metavar="PROMISE", help="try only these")
    parser.add_argument("--json", action="store_true", help="print all details, for a bug report")


def main(arguments: argparse.Namespace) -> int:
    began, found = time.monotonic(), environment.describe(with_devices=True)
    if found["torch"] == "none":
        raise UsageError("doctor needs torch, and this Python has none.")
    from ... import _devices
    from . import examination

    promises, devices = examination.chosen(arguments.promises), _devices.selected()
    hardware = environment.hardware()
    if not arguments.json:
        print(*environment.lines(found), *hardware, "", sep="\n", flush=True)
    findings = []
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # This ends the probes.
    try:
        with contextlib.closing(examination.examine(promises, devices)) as each:
            for finding in each:
                findings.append(finding)
                if not arguments.json:
                    print(_line(finding), flush=True)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    counts, seconds = Counter(finding.status for finding in findings), time.monotonic() - began
    if arguments.json:
        machine = {"environment": found, "hardware": hardware, "switches": environment.switches()}
        ending = {"ok": not counts["failed"], "seconds": round(seconds, 1)}
        print(json.dumps(ending | machine | {"findings": list(map(vars, findings))}, indent=2))
    else:
        summary = f"{counts['ok']} ok, {counts['failed']} failed, {counts['not tried']} not tried"
        print(f"\n{summary}, in {seconds:.0f} s.")
    return 1 if counts["failed"] else 0


def _line(finding: Finding) -> str:
    device = finding.device + (" (simulated)" if finding.simulated else "")
    status = "FAILED" if finding.status == "failed" else finding.status
    advice = f". To do: {finding.advice}" if finding.advice else ""
    return f"{status:9}  {finding.promise:14}  {device}: {finding.seen.rstrip('.')}{advice}."
