"""Runs a seeded slice of a very large test file before and after `migrate`, and then on `sim`.

    python benchmarks/migration_slice.py FILE [--tests 1000]

It is made for PyTorch's `test_ops.py`. FILE is copied and is never changed. Times are CPU seconds
under `unittest`. The status is 1 if an id of the file, or a verdict in the slice, has changed.
"""

from __future__ import annotations

import argparse
import hashlib
import importlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from common import machine

_DEVICE = re.compile(r"(?:CPU|SIM)(?=\.)|_(?:cpu|sim)(?=_|$)")


def flattened(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for item in suite:
        yield from flattened(item) if isinstance(item, unittest.TestSuite) else [item]


def measure(module: str, count: int) -> None:
    """Collects `module`, runs the slice, and writes `result.json`. Each side's process calls it."""
    loaded = unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(module))
    tests = {test.id(): test for test in flattened(loaded)}
    collected = time.process_time()
    # A hash picks the same tests on every side and device, whatever else each side collects.
    by_hash = sorted(
        tests, key=lambda name: hashlib.sha256(_DEVICE.sub("", name).encode()).digest()
    )
    chosen = sorted(by_hash[:count])
    result = unittest.TestResult()
    unittest.TestSuite(map(tests.__getitem__, chosen)).run(result)
    outcomes = {
        "skip": result.skipped,
        "xfail": result.expectedFailures,
        "fail": result.failures + result.errors + [(t, "") for t in result.unexpectedSuccesses],
    }
    verdicts = dict.fromkeys(chosen, ("pass", ""))
    for verdict, entries in outcomes.items():
        verdicts |= {getattr(t, "test_case", t).id(): (verdict, why) for t, why in entries}
    times = {"collect": collected, "run": time.process_time() - collected}
    Path("result.json").write_text(json.dumps({"ids": list(tests), "verdicts": verdicts} | times))


def run(label: str, file: Path, count: int, device: str) -> dict[str, Any]:
    call = f"import migration_slice; migration_slice.measure({file.stem!r}, {count})"
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")]))
    env = os.environ | {"PYTHONPATH": path, "TORCHTESTKIT_DEVICES": device}
    command = [sys.executable, "-c", call]
    done = subprocess.run(command, cwd=file.parent, env=env, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{label}: the status was {done.returncode}.\n{done.stderr[-3000:]}")
    found: dict[str, Any] = json.loads(file.with_name("result.json").read_text())
    counts = Counter(verdict for verdict, _ in found["verdicts"].values())
    print(
        f"{label}: {len(found['ids']):,} tests collected in {found['collect']:.1f} s; "
        f"the slice ran in {found['run']:.1f} s: {dict(counts)}",
        flush=True,
    )
    return found


def differences(before: dict[str, Any], after: dict[str, Any]) -> int:
    """Prints each test of the slice whose verdict differs, and returns their number."""
    old = {_DEVICE.sub("", name): verdict for name, (verdict, _) in before["verdicts"].items()}
    count = 0
    for name, (verdict, why) in after["verdicts"].items():
        if (was := old.get(_DEVICE.sub("", name), "absent")) != verdict:
            count += 1
            last_error = re.findall(r"(?m)^[\w.]*(?:Error|Exception)\b.*", why)[-1:] or [why]
            print(f"  {name}: {was} -> {verdict}: {last_error[0][:160]}")
    return count


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", type=Path)
    parser.add_argument("--tests", type=int, default=1000, help="the size of the slice")
    arguments = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(shutil.copy(arguments.file, scratch))
        before = run("before", file, arguments.tests, "cpu")
        subprocess.run([sys.executable, "-m", "torchtestkit", "migrate", file], check=True)
        after = run("after", file, arguments.tests, "cpu")
        changed_ids = sorted({*before["ids"]} ^ {*after["ids"]})
        print(f"  {len(changed_ids)} ids are on one side only. {' '.join(changed_ids[:20])}")
        changed_verdicts = differences(before, after)
        differences(after, run("on sim", file, arguments.tests, "sim"))
    return 1 if changed_ids or changed_verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
