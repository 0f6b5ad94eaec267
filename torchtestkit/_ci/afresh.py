"""Tries a test again in a fresh process, after it has ruined its device or ended its process."""

from __future__ import annotations

import contextlib
import os
import shlex
import subprocess

from .. import _settings
from .._base import paths
from .._base.errors import UsageError
from .._outcomes.events import Kind
from .._processes import control, janitor, watchdog
from .journal import reader


def attempts_to_pass(rerun: str, most: int, *, is_compiled: bool) -> int | None:
    """Runs a test's `rerun` command until it passes. Returns how many runs that took, or `None`."""
    return next((number for number in range(1, most + 1) if _passes(rerun, is_compiled)), None)


def _passes(rerun: str, is_compiled: bool) -> bool:
    words = shlex.split(rerun)
    python = words.index("python")
    variables = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_XDIST_")}
    variables.update(word.partition("=")[::2] for word in words[:python])
    if not is_compiled:  # An eager test's name may select its compiled twin too.
        variables["TORCHTESTKIT_COMPILE"] = "off"
    seconds = _settings.current().timeout or watchdog.TEST_SECONDS
    with janitor.temporary_folder() as folder:
        variables.update(
            TORCHTESTKIT_REPORT=str(folder), TORCHTESTKIT_RETRIES="0", TORCHTESTKIT_SHARD="1/1"
        )
        with contextlib.suppress(subprocess.TimeoutExpired, UsageError):
            ended = subprocess.run(
                [*control.python(), *words[python + 1 :]],
                cwd=paths.START,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=watchdog.LOADING_SECONDS + seconds,
            )
            # A skip exits with 0 too, and must not wipe out a failure.
            verdicts = {
                result.verdict
                for run in reader.read([str(folder)])
                for result in run.results.values()
                if is_compiled or not result.variant.get("compiled")
            }
            return ended.returncode == 0 and verdicts == {Kind.PASS}
    return False
