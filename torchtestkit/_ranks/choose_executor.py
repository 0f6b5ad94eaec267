"""Chooses where a test runs. Nothing else in the kit makes that choice."""

from __future__ import annotations

from .._execution.in_process import InProcess
from .._execution.interfaces import Executor
from .._variants.case import Case
from .child import loading
from .parent import torchrun
from .parent.executor import InChildren


def choose_executor(case: Case, own: Executor | None = None) -> Executor:
    """Returns the executor for `case`.

    A front end's `own` executor replaces the choice between this process and children.
    """
    if loading.is_importing:
        raise SystemExit  # A child that ran tests at import would start children without end.
    executor = own or (InChildren() if case.runs_in_children else InProcess())
    team = torchrun.team()
    return executor if team is None else torchrun.UnderTorchrun(team, executor)
