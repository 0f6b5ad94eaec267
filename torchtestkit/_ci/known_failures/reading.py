"""Reads the file that `TORCHTESTKIT_KNOWN_FAILURES` names, and turns its entries into rules."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from ... import _devices, _settings
from ..._base.errors import UsageError, suggest
from ..._base.paths import short_path
from ..._settings import toml
from ..._variants import arguments as checked
from ..._variants.case import Case
from ..._variants.names import dtypes_by_name
from ..._variants.rules import Rule, Skip, Xfail

_TYPES: dict[str, tuple[type, ...]] = {
    "test": (str,),
    "reason": (str,),
    "device": (str, list),
    "dtype": (str, list),
    "compiled": (bool,),
    "torch": (str,),
    "match": (str,),
    "skip": (bool,),
}
_WORDS = {str: "a string", list: "a list", bool: "true or false"}
_HEADING = re.compile(r"""\s*\[\[\s*["']?known["']?\s*]]""")


@dataclass(frozen=True)
class Entry:
    pattern: str
    rule: Rule


class _BadKey(Exception):
    pass


def entries() -> list[Entry]:
    path = _settings.current().known_failures
    return [] if path is None else load(Path(path))


def with_known_failures(case: Case, ids: Callable[[], Sequence[str]]) -> Case:
    """Returns `case` with a rule for each entry that matches one of the test's `ids`."""
    if not (known := entries()):
        return case
    spellings = ids()
    matched = [e for e in known if any(_matches(spelling, e.pattern) for spelling in spellings)]
    if not matched:
        return case
    rules = [entry.rule for entry in matched]
    source = dataclasses.replace(case.source, levels=[*case.source.levels, rules])
    patterns = tuple(entry.pattern for entry in matched)
    return dataclasses.replace(case, source=source, known_patterns=patterns)


def _matches(name: str, pattern: str) -> bool:
    """Brackets in a pattern may be a set of characters, or the brackets of a pytest id."""
    if "[" in pattern and fnmatchcase(name, pattern.replace("[", "[[]")):
        return True
    is_glob = "*" in pattern or "?" in pattern or "[" in pattern
    return fnmatchcase(name, pattern) if is_glob else name == pattern


@functools.cache
def load(path: Path) -> list[Entry]:
    try:
        document, lines = toml.parse(path), toml.read_text(path).split("\n")
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    name, tables = short_path(path), document.get("known", [])
    is_tables = isinstance(tables, list) and all(isinstance(table, dict) for table in tables)
    for key in document:
        if key != "known" or not is_tables:
            raise UsageError(
                f'{name}, line {_line_of(key, lines, 0)}: "{key}" is not what this file holds. '
                "Begin each entry with [[known]]."
            )
    starts = [number for number, line in enumerate(lines) if _HEADING.match(line)]
    found = []
    for index, table in enumerate(tables):
        start = starts[index] if len(starts) == len(tables) else 0
        try:
            found.append(_entry(table, f"{name}, line {start + 1},"))
        except _BadKey as error:
            key, problem = error.args
            line = _line_of(key, lines, start) if key in table else start + 1
            raise UsageError(f"{name}, line {line}: {key} {problem}") from None
    return found


def _line_of(key: str, lines: list[str], start: int) -> int:
    pattern = re.compile(rf"""[\s\["']*{re.escape(key)}\b""")
    return next((n for n in range(start, len(lines)) if pattern.match(lines[n])), start) + 1


def _entry(table: dict[str, Any], place: str) -> Entry:
    values = {}
    for key, value in table.items():
        if key not in _TYPES:
            raise _BadKey(key, f"is no key of an entry. {suggest(key, _TYPES)}")
        if not isinstance(value, _TYPES[key]):
            raise _BadKey(key, f"must be {' or '.join(_WORDS[kind] for kind in _TYPES[key])}.")
        try:
            values[key] = _checked(key, value)
        except UsageError as error:
            raise _BadKey(key, str(error)) from None
    for key in ("test", "reason"):
        if not values.get(key):
            raise _BadKey(key, "is missing or empty.")
    pattern, reason, match = values.pop("test"), values.pop("reason"), values.pop("match", None)
    is_skip = values.pop("skip", False)
    if is_skip and match is not None:
        raise _BadKey("match", "has no effect with skip = true. Keep one.")
    where = checked.where(values)
    rule = Skip(where, reason) if is_skip else Xfail(where, reason, match=match)
    rule.spelling = place
    return Entry(pattern, rule)


def _checked(key: str, value: Any) -> Any:
    if key in ("test", "reason"):
        return value.strip()
    if key == "match":
        return checked.pattern(value)
    if key in ("device", "dtype"):
        choices = dtypes_by_name() if key == "dtype" else {name: name for name in _devices.names()}
        names = [
            str(name).removeprefix("torch.")
            for name in ([value] if isinstance(value, str) else value)
        ]
        for name in names:
            if name not in choices:
                raise UsageError(f'got "{name}", which names none. {suggest(name, choices)}')
        value = [choices[name] for name in names]
    if key != "skip":
        checked.where({key: value})
    return value
