"""Runs somebody else's pytest suite with and without `TORCHTESTKIT_ADOPT`, and compares the runs.

    python benchmarks/adoption.py path/to/kornia tests/color tests/losses
    python benchmarks/adoption.py --twins path/to/kornia tests/color

The arguments after the folder are pytest's. The runs take turns, and the best of each kind counts.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

ADOPT = {"TORCHTESTKIT_ADOPT": "1"}
TWINS = ADOPT | {"TORCHTESTKIT_COMPILE": "both", "TORCHTESTKIT_COMPILE_BACKEND": "aot_eager"}


@dataclass
class Run:
    verdicts: dict[str, str]
    texts: dict[str, str]
    wall: float
    cpu: float


def run(folder, arguments, switches):
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "junit.xml")
        options = [f"--junitxml={report}", "-o", f"cache_dir={scratch}", "--tb=short"]
        began, used = time.perf_counter(), cpu_of_children()
        subprocess.run(
            [sys.executable, "-m", "pytest", *options, *arguments],
            cwd=folder,
            env=os.environ | switches,
            stdout=subprocess.DEVNULL,
            check=False,
        )
        found = Run({}, {}, time.perf_counter() - began, cpu_of_children() - used)
        for case in ElementTree.parse(report).iter("testcase"):
            name = f"{case.get('classname')}::{case.get('name')}"
            for part in case:
                if part.tag in ("failure", "error", "skipped"):
                    found.verdicts.setdefault(name, part.get("type", part.tag))
                    found.texts[name] = found.texts.get(name, "") + (part.text or "")
            found.verdicts.setdefault(name, "pass")
    return found


def cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def compare(folder, arguments, rounds):
    pairs = [[run(folder, arguments, env) for env in ({}, ADOPT)] for _ in range(rounds)]
    plain, adopted = pairs[0]
    names = plain.verdicts.keys() | adopted.verdicts.keys()
    differing = sorted(n for n in names if plain.verdicts.get(n) != adopted.verdicts.get(n))
    print(f"{len(names) - len(differing):,} of {len(names):,} tests keep their id and verdict.")
    print(f"  Without the kit: {dict(Counter(plain.verdicts.values()))}")
    for name in differing:
        print(f"  {name}: {plain.verdicts.get(name)}, adopted {adopted.verdicts.get(name)}")
        print(adopted.texts.get(name, "")[-1500:])
    for clock in ("wall", "cpu"):
        before, after = (min(getattr(pair[side], clock) for pair in pairs) for side in (0, 1))
        print(f"  {clock}: {before:.1f} s, adopted {after:.1f} s, {after / before:.2f}x")


def twins(folder, arguments):
    found = run(folder, arguments, TWINS)
    compiled = {n: v for n, v in found.verdicts.items() if n.rstrip("]").endswith("compiled")}
    eager = Counter(v for n, v in found.verdicts.items() if n not in compiled)
    print(f"Eager: {dict(eager)}. Twins: {dict(Counter(compiled.values()))}. {found.wall:.0f} s")
    for name, verdict in compiled.items():
        if verdict in ("failure", "error"):
            print(f"  {name}\n{found.texts[name][-2500:]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--twins", action="store_true", help="list the compiled twins that fail")
    parser.add_argument("folder")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    given = parser.parse_args()
    if given.twins:
        twins(given.folder, given.arguments)
    else:
        compare(given.folder, given.arguments, given.rounds)
