"""Runs another project's GPU-only tests, unedited, under TORCHTESTKIT_SIMULATE=cuda.

    cd PROJECT; python PATH/TO/benchmarks/gpu_only.py [--every N] [--all] [pytest's arguments]

A test is GPU-only if, without the switch, it is not collected or a mark skips it, and with the
switch no mark does. `--all` takes every selected test instead, for a project that picks its device
by an option or skips in a fixture. This file is also the pytest plugin that selects and counts.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest

FOLDER = "GPU_ONLY_FOLDER"


def is_marked_as_skipped(item) -> bool:
    from _pytest.skipping import evaluate_skip_marks

    holders = getattr(item, "cls", None), getattr(item, "function", None)
    by_unittest = any(getattr(holder, "__unittest_skip__", False) for holder in holders)
    return by_unittest or evaluate_skip_marks(item) is not None


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_collection_modifyitems(items):
    yield
    folder = Path(os.environ[FOLDER])
    runnable = [item for item in items if not is_marked_as_skipped(item)]
    if os.environ["TORCHTESTKIT_SIMULATE"] == "off":
        (folder / "anywhere").write_text(json.dumps([item.nodeid for item in runnable]))
    else:
        anywhere = set(json.loads((folder / "anywhere").read_text()))
        every = int((folder / "every").read_text())
        items[:] = [item for item in runnable if item.nodeid not in anywhere][::every]


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        crash = getattr(report.longrepr, "reprcrash", None)
        why = report.longrepr[2] if isinstance(report.longrepr, tuple) else crash and crash.message
        outcome = "xfailed" if report.skipped and hasattr(report, "wasxfail") else report.outcome
        with Path(os.environ[FOLDER], "results").open("a") as file:
            print(json.dumps([report.nodeid, outcome, str(why or "")]), file=file)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="run each Nth test")
    parser.add_argument("--all", action="store_true", help="take every selected test")
    options, arguments = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "gpu_only.py").write_text(Path(__file__).read_text())
        for file, text in {"anywhere": "[]", "every": str(options.every), "results": ""}.items():
            (folder / file).write_text(text)
        path = os.pathsep.join(filter(None, [name, os.environ.get("PYTHONPATH")]))
        env = os.environ | {FOLDER: name, "PYTHONPATH": path}
        command = [sys.executable, "-m", "pytest", "-p", "gpu_only", *arguments]
        if not options.all:
            off = env | {"TORCHTESTKIT_SIMULATE": "off"}
            subprocess.run([*command, "--collect-only"], env=off, stdout=subprocess.DEVNULL)
        with contextlib.suppress(KeyboardInterrupt):  # What has run is still counted.
            subprocess.run(command, env=env | {"TORCHTESTKIT_SIMULATE": "cuda"})
        results = {}
        for test, outcome, why in map(json.loads, (folder / "results").read_text().splitlines()):
            if results.get(test, ("",))[0] != "failed":
                results[test] = outcome, why.partition("\n")[0][:160]
    counts = Counter(outcome for outcome, _ in results.values())
    print(
        f"\nGPU-only tests: {len(results)}",
        *(f"{n} {word}" for word, n in counts.items()),
        sep=", ",
    )
    for (outcome, why), count in Counter(results.values()).most_common():
        if outcome != "passed":
            print(f"{count:6} {outcome}: {why}")


if __name__ == "__main__":
    main()
