"""Runs a user's file under real runners, and reads back each test's verdict and text."""

import importlib.util
import os
import re
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).parent.parent
ABSENT = {name for name in ("numpy", "pytest", "xdist") if not importlib.util.find_spec(name)}
"""The kit needs none of these. What does is skipped, and a scenario drops an absent runner."""
SLOW = os.environ.get("PYTORCH_TEST_WITH_SLOW", "").lower() in ("1", "true", "yes", "on")
BOTH_RUNNERS = ("unittest", "pytest")
DEADLINE = 600
_GLOOS_LOG = re.compile(r"(?m)^.* ProcessGroupGloo\.cpp:\d+\] .*")
"""Whether gloo logs that a peer has left depends on timing."""

PRELUDE = """\
import functools, os, signal, sys, time, unittest
from unittest import mock
import torch
import torch.distributed as dist
from torchtestkit import *

def log(*words):
    with open(os.environ["SAMPLE_LOG"], "a") as file:
        file.write(" ".join(map(str, words)) + "\\n")

"""

slow_tier = unittest.skipUnless(SLOW, "is slow; PYTORCH_TEST_WITH_SLOW=1 runs it")

posix_only = unittest.skipUnless(os.name == "posix", "needs POSIX signals, or its terminals")
linux_only = unittest.skipUnless(sys.platform == "linux", "needs Linux")

# A shell that starts the suite in the background has it ignore SIGINT, and children would too.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

_SWITCHES = ("TORCHTESTKIT_", "PYTORCH_TEST_", "RUN_SLOW", "PYTEST_", "EXPECTTEST_")
_SIGNS_OF_CI = ("CI", "GITHUB_ACTIONS")
"""These change what hypothesis, pytest and torch's own `run_tests` do, so no run inherits them."""
_WORDS = {
    "ok": "pass",
    "skipped": "skip",
    "expected failure": "xfail",
    "unexpected success": "failure",
    "FAIL": "failure",
    "ERROR": "error",
}
_NAME = r"(?P<test>\w+) \([\w.<>]*?\.([A-Z_]\w*)(?:\.(?P=test))?\)"


def by_tier(*choices):
    """Of runners or cases that should all end alike: the first alone, and all in the slow tier."""
    present = [choice for choice in choices if str(choice) not in ABSENT] or choices
    return tuple(present if SLOW else present[:1])


RUNNERS = by_tier(*BOTH_RUNNERS)


def needs(module):
    return unittest.skipUnless(importlib.util.find_spec(module), f"needs {module}")


OTHERS = Path(sys.prefix, "others")
"""Where `make` installs the packages of `pytest_plugin/others.txt`, off the path."""
WITH_OTHERS = {"PYTHONPATH": str(OTHERS)}
needs_others = unittest.skipUnless(OTHERS.is_dir(), "needs the packages that `make test` installs")


def imitating(*names):
    """Returns the variables under which every process installs these files of `imitations/`."""
    path = [str(ROOT / "test/imitations"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(path), "IMITATE": " ".join(names)}


def _skip_without(modules):
    if absent := ABSENT.intersection(modules):
        raise unittest.SkipTest(f"needs {', '.join(sorted(absent))}")


@dataclass
class Run:
    runner: str
    status: int
    output: str
    log: list
    verdicts: dict = field(default_factory=dict)
    """By `Class.test`: pass, skip, xfail, failure or error. pytest has no errors of its own."""
    texts: dict = field(default_factory=dict)

    def __str__(self):
        return f"under {self.runner}, status {self.status}:\n{self.output[-20_000:]}"


class Project:
    """A folder of a user's files. `source` becomes `test_sample.py`, after the usual imports."""

    def __init__(self, source=None, files=None):
        files = {name: textwrap.dedent(text) for name, text in (files or {}).items()}
        if source is not None:
            files["test_sample.py"] = PRELUDE + textwrap.dedent(source)
        _skip_without(re.findall(r"(?m)^ *(?:import|from) (\w+)", "\n".join(files.values())))
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.path = Path(self._folder.name).resolve()
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(text.encode())
        self.log = self.path / "log.txt"

    def __enter__(self):
        return self

    def __exit__(self, *info):
        self._folder.cleanup()

    def start(self, command, env=None):
        line = command if isinstance(command, str) else " ".join(map(str, command))
        _skip_without(re.findall(r"-m (pytest)", line))
        if isinstance(command, str) and os.name != "posix":
            raise unittest.SkipTest("needs a POSIX shell")
        if (env or {}).get("TORCHTESTKIT_START_METHOD") == "fork" and sys.platform != "linux":
            raise unittest.SkipTest("needs to fork")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_SWITCHES)}
        ours = dict.fromkeys(_SIGNS_OF_CI) | {
            "SAMPLE_LOG": str(self.log),
            "TORCHTESTKIT_DEVICES": "cpu",
            "TORCHTESTKIT_START_METHOD": os.environ.get("TORCHTESTKIT_START_METHOD"),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "NO_COLOR": "1",
            "PYTHONDONTWRITEBYTECODE": None,  # Or pytest rewrites its plugins on every run.
            "PYTHONUTF8": "1" if os.name == "nt" else os.environ.get("PYTHONUTF8"),
        }
        variables = {k: v for k, v in (inherited | ours | (env or {})).items() if v is not None}
        if not SLOW:
            path = filter(None, [variables.get("PYTHONPATH"), str(ROOT / "test/quick_start")])
            variables["PYTHONPATH"] = os.pathsep.join(path)
        self.log.write_text("")
        return subprocess.Popen(
            command if isinstance(command, str) else [sys.executable, *command],
            shell=isinstance(command, str),
            cwd=self.path,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            start_new_session=True,
        )

    def command(self, command, env=None, runner="python"):
        """`command` is Python's arguments as a list, or a line for the shell."""
        with self.start(command, env) as process:
            try:
                output = process.communicate(timeout=DEADLINE)[0]
            except subprocess.TimeoutExpired:
                kill_with_descendants(process.pid)
                raise
        return Run(runner, process.returncode, output, self.log.read_text("utf-8").splitlines())

    def run(self, runner, *arguments, env=None):
        if runner in ("unittest", "run"):
            module = ["unittest"] if runner == "unittest" else ["torchtestkit", "run"]
            first, rest = (
                (arguments[:1], arguments[1:]) if "discover" in arguments else ((), arguments)
            )
            run = self.command(["-m", *module, *first, "-v", "-b", *rest], env, runner)
            read_unittest(run)
            return run
        _skip_without([runner])
        report = self.path / "junit.xml"
        report.unlink(missing_ok=True)
        workers = ["-n", "2"] if runner == "xdist" else []
        options = ["--tb=short", "-p", "no:cacheprovider", f"--junitxml={report}", *workers]
        run = self.command(["-m", "pytest", *options, *arguments], env, runner)
        if report.exists():
            _read_junit(run, report)
        return run


def read_unittest(run):
    progress, *blocks = run.output.split("=" * 70 + "\n")
    # Python 3.10 does not end the line of a test whose subtest failed.
    progress = re.sub(r"(?<= \.\.\. )(?=\w+ \()", "\n", progress)
    noise = r"(?:.*\n(?!\w+ \())*?"  # What native code prints gets past `-b`.
    line = rf"^{_NAME} \.\.\. {noise}({'|'.join(_WORDS)})\b(?!:)(.*)"
    for test, cls, word, rest in re.findall(line, progress, re.MULTILINE):
        name = f"{cls}.{test}"
        if run.verdicts.get(name) not in ("failure", "error"):  # Each problem has its own line.
            assert name not in run.verdicts, f"{name} ran twice {run}"
            run.verdicts[name], run.texts[name] = _WORDS[word], rest
    for block in blocks:
        if found := re.match(rf"(FAIL|ERROR): {_NAME}", block):
            name = f"{found[3]}.{found[2]}"
            if run.verdicts.get(name) not in ("failure", "error"):
                run.verdicts[name] = _WORDS[found[1]]
            run.texts[name] = run.texts.get(name, "") + re.split("\nStdout:|-\nRan ", block)[0]


def _read_junit(run, report):
    for case in ElementTree.parse(report).iter("testcase"):
        name = f"{case.get('classname', '').rpartition('.')[2]}.{case.get('name')}"
        tags = {child.get("type", child.tag) for child in case}
        if tags & {"failure", "error"}:
            run.verdicts[name] = "failure"
        else:
            assert name not in run.verdicts, f"{name} ran twice {run}"
            skip = "skip" if "pytest.skip" in tags else "pass"
            run.verdicts[name] = "xfail" if "pytest.xfail" in tags else skip
        text = "".join(f"{child.get('message', '')}\n{child.text or ''}\n" for child in case)
        run.texts[name] = run.texts.get(name, "") + text


def run_all(source, *, runners=RUNNERS, env=None, files=None, arguments=None):
    """One run per runner, side by side, each in a folder of its own."""

    def run(runner):
        with Project(source, files) as project:
            return project.run(runner, *(arguments or {}).get(runner, ()), env=env)

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(run, [name for name in runners if name not in ABSENT] or runners))


def kill_with_descendants(pid):
    if os.name == "nt":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True)
    else:
        os.killpg(pid, signal.SIGKILL)


def is_alive(pid):
    """Whether the process is running. A zombie is not."""
    if os.name == "nt":
        command = ["tasklist", "/NH", "/FO", "CSV", "/FI", f"PID eq {pid}"]
        return f'"{pid}"'.encode() in subprocess.run(command, capture_output=True).stdout
    if sys.platform != "linux":  # A Linux container may have no `ps`.
        listed = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
        return listed.strip()[:1] not in (b"", b"Z")
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


class Scenario(unittest.TestCase):
    """Runs `source` once under each runner. Every check holds for all of them."""

    source = None
    files = None
    env = None
    arguments = None
    runners = RUNNERS

    @classmethod
    def setUpClass(cls):
        cls.runs = run_all(
            cls.source, runners=cls.runners, env=cls.env, files=cls.files, arguments=cls.arguments
        )

    def under(self, runner):
        for run in self.runs:
            if run.runner == runner:
                return run
        return self.skipTest(f"needs {runner}, which is absent or in the slow tier")

    def check(self, name, verdict, *texts, absent=()):
        for run in self.runs:
            self.assertEqual(run.verdicts.get(name), _as_shown(run, verdict), f"{name} {run}")
            for text in texts:
                self.assertIn(text, run.texts[name], run.runner)
            for text in absent:
                self.assertNotIn(text, _GLOOS_LOG.sub("", run.texts[name]), run.runner)

    def check_all(self, prefix, verdicts):
        """These tests, and no others, have names that start with `prefix`."""
        if not isinstance(verdicts, dict):
            verdicts = dict.fromkeys(verdicts, "pass")
        for run in self.runs:
            found = {k[len(prefix) :]: v for k, v in run.verdicts.items() if k.startswith(prefix)}
            self.assertEqual(found, {k: _as_shown(run, v) for k, v in verdicts.items()}, run)

    def check_log(self, prefix, lines):
        for run in self.runs:
            found = [line[len(prefix) :].strip() for line in run.log if line.startswith(prefix)]
            self.assertCountEqual(found, lines, run)


def _as_shown(run, verdict):
    return "failure" if verdict == "error" and run.runner in ("pytest", "xdist") else verdict
