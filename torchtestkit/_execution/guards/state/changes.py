"""Pure functions that compare, combine and describe the values that a state has had."""

from __future__ import annotations

import copy
import enum
import os
from typing import Any

# Saving and restoring through torch's public calls turns "not set" into what that stands for.
_TWO_SPELLINGS = ({"None", "cpu"}, {"none", "ieee"})


class _Placeholder(enum.Enum):
    UNKNOWN = "unknown"
    ABSENT = "absent"


UNKNOWN = _Placeholder.UNKNOWN
"""What a getter returns while it cannot read its value, as when the module is not imported."""
_ABSENT = _Placeholder.ABSENT


def same(one: Any, other: Any) -> bool:
    """Whether two values are equal. Values that refuse to say, as tensors do, count as unequal."""
    try:
        return one is other or bool(one == other)
    except Exception:
        return False


def replay(start: Any, end: Any, onto: Any) -> Any:
    """Returns `onto` with the change from `start` to `end` made to it, and no other change."""
    if same(start, end):
        return onto
    if _all_are(dict, start, end, onto):
        result = copy.copy(onto)
        for key in {**start, **end}:
            if (old := start.get(key, _ABSENT)) is not (new := end.get(key, _ABSENT)):
                _put(result, key, replay(old, new, onto.get(key, _ABSENT)))
        return result
    if _all_are(set, start, end, onto):
        return (onto - (start - end)) | (end - start)
    if _all_are(list, start, end, onto) and same(start, end[: len(start)]):
        return onto + end[len(start) :]
    return end


def unless_undone(before: Any, changed: Any, after: Any) -> Any:
    """Returns `changed`, without those changes to `before` that were gone again in `after`.

    A test may import a module inside a block such as `mock.patch.dict(os.environ)`, whose end also
    undoes what the import did. That is not a leak.
    """
    if not _all_are(dict, before, changed, after):
        return after if same(before, after) else changed
    result = copy.copy(changed)
    for key in {**before, **changed}:
        if same(value := before.get(key, _ABSENT), after.get(key, _ABSENT)):
            _put(result, key, value)
    return result


def describe(name: str, label: str, before: Any, after: Any) -> list[str]:
    """Returns a line for the value if it differs, or for each entry that differs in a dict."""
    if not _all_are(dict, before, after):
        is_leak = not same(before, after) and {str(before), str(after)} not in _TWO_SPELLINGS
        return [line(name, before, after)] * is_leak
    return sorted(
        line(label.format(name=name, key=_text(key)), _text(before.get(key)), _text(after.get(key)))
        for key in {**before, **after}
        if not same(before.get(key), after.get(key))
    )


def line(name: str, before: object, after: object) -> str:
    """Returns the words in which a failure reports one leak."""
    return f"{name} was {before!r}, and was left as {after!r}"


def _all_are(kind: type, *values: object) -> bool:
    return all(isinstance(value, kind) for value in values)


def _put(entries: dict[Any, Any], key: object, value: object) -> None:
    if value is _ABSENT:
        entries.pop(key, None)
    else:
        entries[key] = value


def _text(value: object) -> object:
    """Decodes the bytes in which the environment is kept."""
    return os.fsdecode(value) if isinstance(value, bytes) else value
