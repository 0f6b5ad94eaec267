"""Spells the shell command that runs a test, or a whole run, again."""

from __future__ import annotations

import shlex

from .. import _settings

_OF_A_WHOLE_RUN = ("TORCHTESTKIT_SHARD", "TORCHTESTKIT_TIMINGS", "TORCHTESTKIT_REPORT")


def command(*arguments: str, whole_run: bool = False, **variables: str) -> str:
    """Returns the command `python ARGUMENTS`, preceded by the switches that this run set."""
    switches = _settings.current().rerun_variables.items()
    variables = {k: v for k, v in switches if whole_run or k not in _OF_A_WHOLE_RUN} | variables
    assignments = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
    return " ".join([*assignments, "python", shlex.join(arguments)])
