"""Runs every benchmark, and then holds each figure against its target.

The status is 1 if a benchmark failed or a target was missed.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import chart
from common import CLAIMS_FILE, Claim, machine

HERE = Path(__file__).parent
BENCHMARKS = {
    "overhead": [],
    "memory": [],
    "suites": [],
    "ranks": [],
    "rank_files": [],
    "checker": [],
    "daily": [],
    "compiling": [],
    "sim": [],
    "reports": [],
    "migration": [str(HERE / "legacy")],
    "soak": [],
}


def run(names: list[str]) -> tuple[list[Claim], list[str]]:
    """Returns what they claim, and the names of those that failed."""
    with tempfile.TemporaryDirectory() as folder:
        (claims := Path(folder, "claims")).touch()
        failed = []
        for name in names:
            print(f"\n## {name}\n", flush=True)
            command = [sys.executable, str(HERE / f"{name}.py"), *BENCHMARKS[name]]
            if subprocess.run(command, env=os.environ | {CLAIMS_FILE: str(claims)}).returncode:
                failed.append(name)
        return [Claim(**json.loads(line)) for line in claims.read_text().splitlines()], failed


def row(claim: Claim) -> str:
    is_a_floor = math.isinf(claim.at_most)
    target = f"at least {claim.at_least:,g}" if is_a_floor else f"at most {claim.at_most:,g}"
    value = f"{claim.value:,.0f}" if claim.value >= 100 else f"{claim.value:.3g}"
    cells = [
        claim.label,
        value + claim.unit,
        target + claim.unit,
        "yes" if claim.holds else "**no**",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    arguments = parser.parse_args()
    claims, failed = run(arguments.only)
    print("\n## Targets\n\n| Figure | Measured | Target | Met |\n|---|---|---|---|")
    print(*map(row, claims), *(f"\n{name} failed." for name in failed), sep="\n")
    if arguments.chart and (bars := {c.label: c.value for c in claims if c.charted}):
        title = "Times faster than torch.testing._internal"
        arguments.chart.write_text(chart.bars(title, machine(), bars), encoding="utf-8")
    return 0 if not failed and all(claim.holds for claim in claims) else 1


if __name__ == "__main__":
    sys.exit(main())
