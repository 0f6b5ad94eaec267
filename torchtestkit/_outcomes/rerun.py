"""Spells the shell command that runs a test, or a whole run, again."""

from __future__ import annotations

import shlex
from pathlib import Path

from .. import _settings
from .._base.paths import START

_OF_A_WHOLE_RUN = ("TORCHTESTKIT_SHARD", "TORCHTESTKIT_TIMINGS", "TORCHTESTKIT_REPORT")
_OF_PATHS = {switch.variables[0] for switch in _settings.SWITCHES if switch.paths}


def command(*arguments: str, whole_run: bool = False, **variables: str) -> str:
    """Returns the command `python ARGUMENTS`, preceded by the switches that this run set."""
    switches = {
        name: _from_start(value) if name in _OF_PATHS else value
        for name, value in _settings.current().rerun_variables.items()
        if whole_run or name not in _OF_A_WHOLE_RUN
    }
    variables = switches | variables
    assignments = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
    return " ".join([*assignments, "python", shlex.join(arguments)])


def _from_start(paths: str) -> str:
    """Makes the paths within the run's folder relative, so that they hold in another checkout."""
    return ",".join(
        str(Path(path).relative_to(START)) if Path(path).is_relative_to(START) else path
        for path in paths.split(",")
    )
