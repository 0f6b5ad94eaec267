"""A rule is a check, with the words that a failure says about it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from .._base.errors import UsageError, suggest
from .._values.compare.mismatch import Mismatch

T = TypeVar("T")

Findings = list[Mismatch] | None
"""What a check found wrong, or `None` if it was given nothing to check."""


@dataclass(frozen=True)
class Rule(Generic[T]):
    check: Callable[[T], Findings]
    statement: str
    """What must hold."""
    remedy: str
    """The usual way to mend code that breaks the rule."""
    idle: str
    """Why the test is skipped if the check has nothing to check."""

    def explain(self, finding: str) -> str:
        name = self.check.__name__
        return (
            f"The rule: {self.statement}\n{finding}\nTo mend it: {self.remedy}\n"
            f'If the rule does not fit, write exemptions = {{"{name}": "why"}} in the class.'
        )


def rule(
    statement: str, *, remedy: str, idle: str = "there is nothing to check"
) -> Callable[[Callable[[T], Findings]], Rule[T]]:
    """Makes a rule of a check. The check has the name of its test, without `test_`."""
    return lambda check: Rule(check, statement, remedy, idle)


def headed(heading: str, found: Findings) -> list[Mismatch]:
    return [Mismatch("", heading), *found] if found else []


def reason_for_exemption(exemptions: object, test: str, tests: Iterable[str]) -> str | None:
    """Returns why a suite has turned `test` off, if it has. `tests` are all its tests' names."""
    if not isinstance(exemptions, dict) or not all(
        isinstance(name, str) and isinstance(reason, str) and reason.strip()
        for name, reason in exemptions.items()
    ):
        raise UsageError(
            f"exemptions is {exemptions!r}, and must give a reason for each name. "
            'Write exemptions = {"inputs_unchanged": "it works in place"}.'
        )
    reasons: dict[str, str] = {name.removeprefix("test_"): why for name, why in exemptions.items()}
    known = [name.removeprefix("test_") for name in tests]
    for name in reasons:
        if name not in known:
            raise UsageError(f'exemptions has "{name}", which is no rule. {suggest(name, known)}')
    return reasons.get(test.removeprefix("test_"))
