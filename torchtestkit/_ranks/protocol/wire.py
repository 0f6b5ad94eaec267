"""Converts a rank's events to JSON and back. Exceptions are described, as many do not pickle."""

from __future__ import annotations

import builtins
import sys
import traceback
import warnings
from typing import Any

from ..._outcomes import tracebacks
from ..._outcomes.events import Event, Kind, Subtest
from ..._outcomes.tracebacks import safe_text
from ..._processes.channel import Message

# The closest of these classes stands in for a remote exception's class, so that `raises=` in
# pytest's marks works. The classes that are left out have a constructor or a format of their own.
_BASES: dict[str, type[Exception]] = {
    name: base
    for name, base in vars(builtins).items()
    if isinstance(base, type)
    and issubclass(base, Exception)
    and not issubclass(base, SyntaxError)
    and not name.endswith("Group")
}
_CHAIN_LIMIT = 10


def encode(event: Event) -> Message:
    return {
        "kind": event.kind.value,
        "reason": event.reason,
        "foreseen": event.foreseen,
        "in_body": event.in_body,
        "inexcusable": event.inexcusable,
        "subtest": None if event.subtest is None else _encode_subtest(event.subtest),
        "error": None if event.error is None else _encode_error(event.error, _CHAIN_LIMIT),
    }


def decode(data: Message, failure_type: type[BaseException], prefix: str) -> Event:
    kind, subtest, error = Kind(data["kind"]), data["subtest"], data["error"]
    if subtest is not None:
        subtest = Subtest(subtest.get("message"), subtest["params"])
    if error is not None:
        base: type[BaseException] = _BASES[error["base"]]
        if kind is Kind.FAILURE and not issubclass(base, failure_type):
            base = failure_type
        error = _decode_error(error, base, prefix)
    flags = {name: data[name] for name in ("foreseen", "in_body", "inexcusable")}
    return Event(kind, error, data["reason"], subtest, **flags)


def _encode_subtest(subtest: Subtest) -> Message:
    params = {
        name: value
        if type(value) in (bool, int, float, str, type(None))
        else safe_text(repr, value)
        for name, value in subtest.params.items()
    }
    return {"params": params, "message": subtest.message}


def _encode_error(error: BaseException, depth: int) -> Message:
    kind = type(error)
    notes = [safe_text(str, note) for note in getattr(error, "__notes__", ())]
    if isinstance(members := getattr(error, "exceptions", None), tuple):
        notes += ["".join(traceback.format_exception(member)) for member in members]
    linked = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return {
        "type": [kind.__module__, kind.__qualname__],
        "base": next(
            (b.__name__ for b in kind.__mro__ if _BASES.get(b.__name__) is b), "Exception"
        ),
        "text": safe_text(str, error),
        "notes": notes,
        "places": [
            [entry.tb_frame.f_code.co_filename, entry.tb_lineno or 0, entry.tb_frame.f_code.co_name]
            for entry in tracebacks.users_entries(error.__traceback__)
        ],
        "link": "__cause__" if error.__cause__ else "__context__",
        "linked": _encode_error(linked, depth - 1) if linked is not None and depth else None,
    }


def _decode_error(data: Message, base: type[BaseException], prefix: str) -> BaseException:
    module, name = data["type"]
    text = prefix + data["text"]
    namespace = {"__module__": module, "__qualname__": name, "__str__": lambda self: text}
    kind: Any = type(name.rpartition(".")[2], (base,), namespace)
    error: BaseException = kind.__new__(kind, text)
    for note in data["notes"]:
        tracebacks.add_note(error, note)
    if (linked := data["linked"]) is not None:
        setattr(error, data["link"], _decode_error(linked, _BASES[linked["base"]], ""))
    return error.with_traceback(tracebacks.rebuild(tracebacks.Place(*p) for p in data["places"]))


def encode_warning(message: object, category: type, file: str, line: int) -> Message:
    bases = [[base.__module__, base.__qualname__] for base in category.__mro__]
    return {"text": safe_text(str, message), "bases": bases, "file": file, "line": line}


def decode_warning(data: Message) -> tuple[str, type[Warning], str, int]:
    """Rebuilds a rank's warning, under the nearest category that this process has loaded."""
    category = next(filter(None, (_category(*base) for base in data["bases"])), Warning)
    return data["text"], category, data["file"], data["line"]


def _category(module: str, name: str) -> type[Warning] | None:
    found = getattr(sys.modules.get(module), name, None)
    return found if isinstance(found, type) and issubclass(found, Warning) else None


def encode_warning_filters() -> list[list[Any]]:
    """Encodes the warning filters, which affect a verdict by turning warnings into errors."""
    return [
        [action, _pattern(text), category.__module__, category.__qualname__, _pattern(module), line]
        for action, text, category, module, line in warnings.filters
        if isinstance(category, type)
    ]


def apply_warning_filters(filters: list[list[Any]]) -> None:
    warnings.resetwarnings()
    for action, text, category_module, name, module, line in filters:
        if category := _category(category_module, name):
            warnings.filterwarnings(action, text, category, module, line, append=True)


def _pattern(pattern: object) -> object:
    return getattr(pattern, "pattern", pattern) or ""
