"""Runs some of the tests in `_probes/` in a child process, and reads back what became of them."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ... import _settings
from ..._base.errors import UsageError
from ..._base.paths import is_installed
from ..._ci.journal import reader
from ..._ci.journal.reader import Result
from ..._processes import control

_PACKAGE = Path(__file__).parents[2]
_OF_THE_MACHINE = ("start_method", "compile_backend", "simulate")
"""The probes obey these switches. Any other might change what they are meant to show."""


@dataclass(frozen=True, eq=False)
class Probe:
    file: str
    tests: tuple[str, ...]
    """These are patterns for `-k`."""
    runner: tuple[str, ...] = ("unittest",)
    switches: Mapping[str, str] = field(default_factory=dict)
    seconds: float = 240.0
    """The process is killed after this long, which allows for a cold disk and a busy machine."""


@dataclass(frozen=True)
class Seen:
    """Holds what one run of a probe left."""

    status: int | None
    """This is the exit status, or `None` if the process had to be killed."""
    output: str
    results: list[Result]

    def of(self, test: str) -> list[Result]:
        """Returns the results whose method's name begins with `test_` and then `test`."""
        return [r for r in self.results if r.test.rpartition(".")[2].startswith(f"test_{test}")]


class Prober:
    """Runs probes in folders under `root`. Several threads may call `run` at once."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.is_stopped = False
        """Once this is set, every `run` kills its process and returns."""

    def run(self, probe: Probe, device: str) -> Seen:
        # The names are short because a socket's path, which may lie under this one, is limited.
        folder = Path(tempfile.mkdtemp(prefix="", dir=self._root))
        shutil.copyfile(_PACKAGE / "_probes" / f"{probe.file}.py", folder / "test_probe.py")
        (folder / "pyproject.toml").touch()  # No project's settings may apply from further up.
        selection = [word for pattern in probe.tests for word in ("-k", pattern)]
        command = [sys.executable, "-m", *probe.runner, "test_probe", *selection]
        variables = _environment(folder, device) | dict(probe.switches)
        status = self._follow(command, folder, variables, probe.seconds)
        results: list[Result] = []
        with contextlib.suppress(UsageError):  # The process died before it began a journal.
            results = [r for run in reader.read([str(folder / "j")]) for r in run.results.values()]
        return Seen(status, (folder / "output").read_text("utf-8", errors="replace"), results)

    def _follow(
        self, command: list[str], folder: Path, variables: dict[str, str], seconds: float
    ) -> int | None:
        deadline = time.monotonic() + seconds
        with (folder / "output").open("wb") as output:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        while not self.is_stopped and time.monotonic() < deadline:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return process.wait(0.1)
        control.kill(process.pid)
        with contextlib.suppress(subprocess.TimeoutExpired):  # A stuck driver may hold it.
            process.wait(10)
        return None


def _environment(folder: Path, device: str) -> dict[str, str]:
    """Returns this process's variables, with every file that a probe makes kept in `folder`."""
    switches = {name for switch in _settings.SWITCHES for name in switch.variables}
    variables = {
        name: value
        for name, value in os.environ.items()
        if name not in switches and not name.startswith(("TORCHELASTIC_", "PYTEST_XDIST_"))
    }
    for switch in _settings.SWITCHES:
        if switch.name in _OF_THE_MACHINE and (value := getattr(_settings.current(), switch.name)):
            variables[switch.variables[0]] = _settings.as_text(value)
    path = [os.path.abspath(p) for p in os.environ.get("PYTHONPATH", "").split(os.pathsep) if p]
    if not is_installed(str(_PACKAGE)):
        path.append(str(_PACKAGE.parent))  # The command may be run from a clone, uninstalled.
    return variables | {
        "PYTHONPATH": os.pathsep.join(path),
        "PYTHONIOENCODING": "utf-8",
        "NO_COLOR": "1",
        "TMPDIR": str(folder),
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
        "TRITON_CACHE_DIR": str(folder / "triton"),
        "TORCHTESTKIT_DEVICES": device,
        "TORCHTESTKIT_REPORT": str(folder / "j"),
    }
