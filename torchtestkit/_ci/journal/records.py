"""Turns the way a test ended into the journal's fields. Every runner's records are made here."""

from __future__ import annotations

import functools
import os
import re
import traceback
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ..._base.kit_class import case_of
from ..._base.paths import from_root
from ..._outcomes import tracebacks
from ..._outcomes.events import Event, Kind
from ..._outcomes.evidence import Evidence

if TYPE_CHECKING:
    from ..._variants.case import Case

_MESSAGE_LIMIT, TEXT_LIMIT = 2_000, 20_000
_EXPECTTEST = os.path.join(os.sep, "expecttest", "__init__.py")
_ENDING = re.compile(
    r'(?s).*File "(?P<file>[^"<]+)", line (?P<line>\d+).*?\n(?P<type>\w[\w.]*):?(?P<message>.*)'
)


def outcome(events: Sequence[Event], test: object = None) -> dict[str, Any]:
    """Returns the fields for a verdict. The text of `test` begins the title of each subtest."""
    problems = [event for event in events if event.is_problem]
    decisive = (problems or [event for event in events if event.kind is not Kind.PASS] or events)[0]
    fields: dict[str, Any] = {"verdict": decisive.kind.value}
    if decisive.reason:
        fields["reason"] = str(decisive.reason)  # `skipIf` takes anything.
    if problems:
        fields["failures"] = [
            failure(e.error, e.subtest and f"{test} {e.subtest}", e.in_body)
            for e in problems
            if e.error
        ]
    return fields


def of_kit_test(
    test: Any, verdict: Sequence[Event], evidence: Evidence, earlier: Sequence[dict[str, Any]] = ()
) -> dict[str, Any]:
    """`test` is an instance of a `unittest` class, or a pytest item that has a case."""
    fields = after_retries(outcome(verdict, test), earlier) | about(case_of(test))
    return fields | {"compile": vars(evidence)} if "compiled" in fields["variant"] else fields


def about(case: Case | None) -> dict[str, Any]:
    """Returns the fields that say which variant of which kit test this is."""
    if case is None:
        return {}
    stable_text, variant = _stable_text(), case.variant
    axes = {
        "device": variant.device,
        "dtype": variant.dtype and stable_text(variant.dtype),
        "world_size": variant.world_size,
        "compiled": variant.compiled,
        "params": {k: text for k, v in variant.params.items() if (text := stable_text(v))},
    }
    fields: dict[str, Any] = {
        "source": str(case.source),
        "variant": {k: v for k, v in axes.items() if v},
    }
    if variant.device is not None and _is_simulated(variant.device):
        fields["simulated"] = True
    return fields | {"known": case.known_patterns} if case.known_patterns else fields


def after_retries(last: dict[str, Any], earlier: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Returns the one record of a test that was tried again after the `earlier` attempts failed.

    The verdict is that of the last attempt, which is all that a reader of the first version sees.
    """
    if not earlier:
        return last
    fields = last | {"attempts": len(earlier) + 1}
    return fields if "failures" in last else fields | {"flaky": earlier[0].get("failures", [])}


@functools.cache
def _is_simulated(device: str) -> bool:
    from ... import _devices

    return _devices.KNOWN[device].is_simulated


@functools.cache
def _stable_text() -> Callable[[object], str | None]:
    # This import needs torch, which a kit test has loaded.
    from ..._variants.names import stable_text

    return stable_text


def failure(error: BaseException, subtest: object = None, in_body: bool = False) -> dict[str, Any]:
    kind = type(error)
    text = "".join(traceback.format_exception(error))
    try:
        message = str(error)
    except Exception:
        message = ""
    origin = ""
    for entry in tracebacks.users_entries(error.__traceback__):
        code = entry.tb_frame.f_code
        is_hidden = "__tracebackhide__" in code.co_varnames or code.co_filename.endswith(
            _EXPECTTEST
        )
        if not is_hidden and not code.co_filename.startswith("<"):
            origin = f"{from_root(code.co_filename)}:{entry.tb_lineno}"
    name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
    fields = crash(name, message, text) | {"origin": origin, "in_body": in_body}
    return fields if subtest is None else fields | {"subtest": str(subtest)}


def crash(kind: str, message: str, text: str) -> dict[str, Any]:
    """Returns the fields for a failure of which only text is left, and no exception."""
    return {
        "type": kind,
        "message": message[:_MESSAGE_LIMIT],
        "origin": "",
        "text": shortened(text),
    }


def from_traceback(text: str) -> dict[str, Any]:
    """Parses a failure from a traceback's text, all that `unittest` keeps of an import error."""
    found = _ENDING.match(text)
    if found is None:
        return {}
    origin = f"{from_root(found['file'])}:{found['line']}"
    return crash(found["type"], found["message"].strip(), text) | {"origin": origin}


def shortened(text: str) -> str:
    half = TEXT_LIMIT // 2
    return text if len(text) <= TEXT_LIMIT else f"{text[:half]}\n[...]\n{text[-half:]}"
