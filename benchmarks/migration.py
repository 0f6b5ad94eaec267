"""Runs test files before and after `migrate`, and compares their ids, verdicts and times.

    python benchmarks/migration.py FOLDER [FILE...]

FOLDER is copied twice and is never changed. Each file runs under pytest in a process of its own,
from the root of its copy. The status is 1 if a test lost its id or changed its verdict.
"""

from __future__ import annotations

import argparse
import contextlib
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from xml.etree import ElementTree

from common import Claim, machine

VERDICTS = ("pass", "skip", "xfail", "fail")
"""A test that is reported several times, as with subtests, gets the last of these that it has."""


@dataclass(frozen=True)
class Outcome:
    verdicts: dict[str, str]
    seconds: float
    trouble: str | None
    """Why the run says nothing about the file's tests, if that is so."""


def run(root: Path, file: Path, limit: float) -> Outcome:
    report = root.parent / "junit.xml"
    report.unlink(missing_ok=True)
    path = os.pathsep.join(filter(None, [str(root), os.environ.get("PYTHONPATH")]))
    options = ["-q", "--tb=line", "-p", "no:cacheprovider", "--rootdir=.", f"--junitxml={report}"]
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "pytest", *options, str(file)],
            cwd=root,
            env=os.environ | {"PYTHONPATH": path},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            status = process.wait(limit)
        except subprocess.TimeoutExpired:
            return Outcome({}, limit, f"still running after {limit:g} s")
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # With any ranks that it left behind.
            process.wait()
        seconds = time.perf_counter() - started
        if status not in (0, 1) or not report.exists():
            output.seek(0)
            return Outcome({}, seconds, f"pytest's status was {status}:\n{output.read()[-1500:]}")
    return Outcome(read_verdicts(report), seconds, None)


def read_verdicts(report: Path) -> dict[str, str]:
    verdicts: dict[str, str] = {}
    for case in ElementTree.parse(report).iter("testcase"):
        name = f"{case.get('classname', '').rpartition('.')[2]}.{case.get('name')}"
        found = [verdicts.get(name, "pass")]
        for child in case:
            if child.tag in ("failure", "error"):
                found.append("fail")
            elif child.tag == "skipped":
                found.append("xfail" if child.get("type") == "pytest.xfail" else "skip")
        verdicts[name] = max(found, key=VERDICTS.index)
    return verdicts


def run_once(root: Path, file: Path, limit: float, cache: Path | None) -> Outcome:
    if cache is None:
        return run(root, file, limit)
    key = hashlib.sha256(f"{machine()} {file}".encode() + (root / file).read_bytes()).hexdigest()
    saved = cache / f"{file.stem}-{key[:16]}.json"
    if saved.exists():
        return Outcome(**json.loads(saved.read_text()))
    outcome = run(root, file, limit)
    if outcome.trouble is None:
        cache.mkdir(parents=True, exist_ok=True)
        saved.write_text(json.dumps(asdict(outcome)))
    return outcome


def compare(file: Path, before: Outcome, after: Outcome) -> int:
    """Prints a file's line and its differences. Returns how many tests kept id and verdict."""
    old, new = before.verdicts, after.verdicts
    kept = sum(new.get(name) == verdict for name, verdict in old.items())
    counts = ", ".join(f"{n} {verdict}" for verdict, n in sorted(Counter(old.values()).items()))
    times = f"{before.seconds:.1f} s -> {after.seconds:.1f} s"
    ratio = "" if before.trouble or after.trouble else f", {before.seconds / after.seconds:.1f}x"
    print(f"{file}: {kept} of {len(old)} kept ({counts}); {times}{ratio}")
    for side, outcome in (("before", before), ("after", after)):
        if outcome.trouble:
            print(f"  {side}: {outcome.trouble}")
    for name in [] if before.trouble or after.trouble else sorted(old.keys() | new.keys()):
        if old.get(name) != new.get(name):
            print(f"  {name}: {old.get(name, 'absent')} -> {new.get(name, 'absent')}")
    return kept


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("files", type=Path, nargs="*", help="in FOLDER; default: all its tests")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the results from before")
    parser.add_argument("--timeout", type=float, default=1800, help="seconds for one run of a file")
    arguments = parser.parse_args()
    folder = arguments.folder
    found = {path for pattern in ("test_*.py", "*_test.py") for path in folder.rglob(pattern)}
    files = arguments.files or sorted(path.relative_to(folder) for path in found)
    for file in files:
        if file.is_absolute() or ".." in file.parts or not (folder / file).is_file():
            parser.error(f"{file} is no file in {folder}. Give its path from there.")

    sys.stdout.reconfigure(line_buffering=True)
    print(machine())
    kept = total = troubles = 0
    seconds_before = seconds_after = 0.0
    with tempfile.TemporaryDirectory() as scratch:
        old, new = Path(scratch, "before"), Path(scratch, "after")
        for copy in (old, new):
            hidden = shutil.ignore_patterns(".git", ".venv", "__pycache__")
            shutil.copytree(folder, copy, ignore=hidden, ignore_dangling_symlinks=True)
        migrate = [sys.executable, "-m", "torchtestkit", "migrate", "."]
        report = subprocess.run(migrate, cwd=new, capture_output=True, text=True)
        print(report.stderr, end="")
        for file in files:
            before = run_once(old, file, arguments.timeout, arguments.cache)
            after = run(new, file, arguments.timeout)
            kept += compare(file, before, after)
            if (old / file).read_bytes() == (new / file).read_bytes():
                print("  migrate did not change this file")
            total += len(before.verdicts)
            seconds_before += before.seconds
            seconds_after += after.seconds
            troubles += bool(before.trouble or after.trouble)
    print(f"{kept} of {total} tests kept id and verdict.")
    if total and not troubles:
        label = "a migrated distributed file, start-up included"
        Claim(label, seconds_before / seconds_after, at_least=3).record()
    return 0 if total and kept == total and not troubles else 1


if __name__ == "__main__":
    sys.exit(main())
