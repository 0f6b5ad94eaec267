"""Many multi-process tests with seeded random faults, under CPU load. Linux only.

Exits non-zero on a wrong verdict, a process left behind, or growth in memory or descriptors.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import ctypes
import os
import random
import signal
import subprocess
import sys
import threading
import time
import unittest
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import torch
import torch.distributed as dist
from common import machine

from torchtestkit import MultiProcessTestCase, devices, parametrize, timeout
from torchtestkit._processes import janitor

MOST = 5000

# By fault: its weight, its verdict, and what the report must say about the culprit.
FAULTS = {
    "none": (30, "pass", ""),
    "late": (5, "pass", ""),
    "child": (4, "pass", ""),
    "thread": (3, "pass", ""),
    "output": (3, "pass", ""),
    "assertion": (12, "failure", "rank {}: planted"),
    "error": (8, "error", "rank {}: planted"),
    "cleanup": (4, "error", "rank {}: division by zero"),
    "segfault": (5, "error", "rank {} was killed by SIGSEGV"),
    "sigkill": (5, "error", "rank {} was killed by SIGKILL"),
    "os_exit": (4, "error", "rank {} exited with status 0"),
    "sys_exit": (3, "error", "SystemExit: rank {}"),
    "skip": (3, "skip", "planted"),
    "mismatch": (2, "failure", "Deadlock: the ranks disagree"),
    "early_return": (2, "failure", "Deadlock: rank {} finished"),
    "receive": (2, "failure", "Deadlock: the ranks wait for each other"),
    "dtype": (2, "failure", "the dtype of collective"),
    "unmatched": (2, "failure", "Unmatched: "),
    "hang": (1, "failure", "rank {}: still running"),
    "server": (0.3, "error", "ended during the test"),
}


def plan(number: int) -> tuple[str, int, int]:
    """The fault, the world size and the culprit of one test."""
    rng = random.Random(f"{os.environ.get('SOAK_SEED', 0)} {number}")
    (fault,) = rng.choices(list(FAULTS), [weight for weight, *_ in FAULTS.values()])
    size = rng.choice([2, 2, 3, 4])
    return fault, size, rng.randrange(size)


def commit(test: MultiProcessTestCase, fault: str) -> None:
    match fault:
        case "late":
            time.sleep(1)
        case "child":
            subprocess.Popen(["sleep", "1000"])
        case "thread":
            threading.Thread(target=time.sleep, args=[1000]).start()
        case "output":
            print("x" * 1_000_000)
        case "assertion":
            test.fail("planted")
        case "error":
            raise ValueError("planted")
        case "cleanup":
            test.addCleanup(lambda: 1 / 0)
        case "segfault":
            ctypes.string_at(0)
        case "sigkill":
            os.kill(os.getpid(), signal.SIGKILL)
        case "os_exit":
            os._exit(0)
        case "sys_exit":
            sys.exit(0)
        case "skip":
            test.skipTest("planted")
        case "mismatch":
            dist.broadcast(torch.ones(4), 0)
        case "receive":
            dist.recv(torch.ones(4))
        case "unmatched":
            test.work = dist.isend(torch.ones(4), (test.rank + 1) % test.world_size)
        case "hang":
            time.sleep(1000)
        case "server":
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(1000)


def body(test: MultiProcessTestCase, number: int) -> None:
    fault, size, culprit = plan(number)
    dist.barrier()
    if fault == "dtype":
        dist.all_reduce(torch.ones(4, dtype=torch.int32 if test.rank == culprit else torch.float32))
    if test.rank == culprit:
        if fault == "early_return":
            return
        commit(test, fault)
    x = torch.ones(4)
    dist.all_reduce(x)
    test.assertEqual(x, [size] * 4)


@devices("cpu")
@parametrize("number", range(MOST))
class Soak2(MultiProcessTestCase):
    @timeout(60)
    def test_brief(self, number: int) -> None:
        body(self, number)

    @timeout(3)
    def test_hanging(self, number: int) -> None:
        body(self, number)


class Soak3(Soak2):
    world_size = 3


class Soak4(Soak2):
    world_size = 4


def run_one(number: int) -> str | None:
    """Returns what is wrong with its verdict, if anything is."""
    fault, size, culprit = plan(number)
    cls = getattr(sys.modules[__name__], f"Soak{size}CPU")
    result = unittest.TestResult()
    with open(os.devnull, "w") as null, redirect_stdout(null), redirect_stderr(null):
        cls(f"test_{'hanging' if fault == 'hang' else 'brief'}_number_{number}_cpu").run(result)
    reports = {"failure": result.failures, "error": result.errors, "skip": result.skipped}
    found = [(kind, text) for kind, pairs in reports.items() for _, text in pairs] or [("pass", "")]
    _, verdict, words = FAULTS[fault]
    if len(found) == 1 and found[0][0] == verdict and words.format(culprit) in found[0][1]:
        return None
    return f"test {number}, {fault} on rank {culprit} of {size}: {found}"


def descendants() -> list[int]:
    """Orphans included, because this process is their subreaper."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, parent = stat.read_text().rpartition(") ")[2].split()[:2]
            if state != "Z":
                parents[int(stat.parent.name)] = int(parent)
    found = [os.getpid()]
    for pid in found:
        found += [child for child, parent in parents.items() if parent == pid]
    return found[1:]


def is_a_spare(pid: int) -> bool:
    """A rank that was forked ahead of its test has not yet sent its output to the test's folder."""
    family = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1], pid
    return len({os.readlink(f"/proc/{each}/fd/1") for each in family}) == 1


def usage(pid: int) -> tuple[float, int]:
    """Resident megabytes, and open descriptors."""
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6, len(os.listdir(f"/proc/{pid}/fd"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tests", type=int, default=1000, help=f"at most {MOST}")
    parser.add_argument("--seed", default="0")
    arguments = parser.parse_args()
    os.environ["SOAK_SEED"] = arguments.seed
    ctypes.CDLL(None).prctl(36, 1)  # PR_SET_CHILD_SUBREAPER
    spin = [sys.executable, "-c", f"import os\nwhile os.getppid() == {os.getpid()}: pass"]
    load = {subprocess.Popen(spin).pid for _ in range(os.cpu_count() or 1)}

    print(f"{machine()}, seed {arguments.seed}, {len(load)} busy processes beside it\n")
    print("| After test | Runner | Descriptors | Fork server | Descriptors | Other processes |")
    print("|---|---|---|---|---|---|")
    settler = next(number for number in range(MOST) if plan(number)[0] == "none")
    lasting = {*load, janitor.start()}  # The janitor of temporary folders ends with the runner.
    problems, samples, slowest, started = [], [], 0.0, time.monotonic()
    for number in range(arguments.tests):
        began = time.monotonic()
        if wrong := run_one(number):
            problems.append(wrong)
        slowest = max(slowest, time.monotonic() - began)
        if (number + 1) % max(1, arguments.tests // 5) == 0:
            problems += filter(None, [run_one(settler)])  # A fault may have ended the server.
            # The first descendant is the warm process, and its child is the server.
            _, server, *others = [pid for pid in descendants() if pid not in lasting]
            others = [pid for pid in others if not is_a_spare(pid)]
            samples.append((*usage(os.getpid()), *usage(server), len(others)))
            print("| {} | {:.0f} MB | {} | {:.0f} MB | {} | {} |".format(number + 1, *samples[-1]))

    first, last = samples[0], samples[-1]
    if any(sample[4] for sample in samples):
        problems.append("processes were left behind")
    if last[0] > 1.05 * first[0] or last[2] > 1.05 * first[2]:
        problems.append("memory grew by more than 5%")
    if last[1] > first[1] or last[3] > first[3]:
        problems.append("descriptors leaked")
    faults = collections.Counter(plan(number)[0] for number in range(arguments.tests))
    print(f"\n{arguments.tests} tests in {time.monotonic() - started:.0f} s; ", end="")
    print(f"the slowest took {slowest:.1f} s. Faults: {dict(faults.most_common())}")
    print("\n".join(problems) or "No problems.")
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
