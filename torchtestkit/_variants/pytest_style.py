"""Reads the pytest marks on a kit class that make variants, so that they work under every runner.

pytest ignores `pytest.mark.parametrize` on a `unittest` class. Marks are plain data, so this file
reads them without importing pytest.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .._base.errors import UsageError
from . import arguments
from .attach import Mark
from .axes import PytestParametrize, WorldSizes
from .rules import Misuse, Rule, Sequential, Skip, Where, Xfail

_translated: dict[int, tuple[object, Mark]] = {}
"""Each `parametrize` mark is read once, since its values may be an iterator."""


@dataclass(eq=False)
class Indirect(Mark):
    """Stands for a `parametrize` mark that hands values to fixtures, which only pytest can do."""

    names: tuple[str, ...]


class _LenientXfail(Xfail):
    fails_a_pass = False


def marks_of(holder: object, *, has_ranks: bool) -> tuple[Mark, ...]:
    """Returns the kit's marks for those that a method or a class has itself, from top to bottom."""
    own = vars(holder).get if isinstance(holder, type) else lambda name: getattr(holder, name, None)
    if not (written := own("pytestmark")):
        return ()
    marks: list[Mark] = []
    for mark in reversed(unpacked(written)):
        if mark.name == "parametrize":
            if id(mark) not in _translated:
                _translated[id(mark)] = mark, _checked(mark, _parametrize)
            marks.append(_translated[id(mark)][1])
        elif mark.name == "world_size" and has_ranks:  # This mark and the next are DeepSpeed's.
            marks.append(_checked(mark, _world_size))
        elif mark.name == "sequential" and has_ranks:
            marks.append(Sequential())
    return tuple(marks)


def is_translated(mark: Any) -> bool:
    """Whether the kit has made variants of this pytest mark, so that pytest must not."""
    return id(mark) in _translated and not isinstance(_translated[id(mark)][1], Indirect)


def unpacked(marks: Any) -> list[Any]:
    """Returns a list of pytest's `Mark`s, from one mark or decorator or from several."""
    several = marks if isinstance(marks, list | tuple) else [marks]
    return [getattr(mark, "mark", mark) for mark in several]


def rules_of(marks: Sequence[Any]) -> Iterator[Rule]:
    """Yields what the marks of a `pytest.param` mean, for runners other than pytest."""
    for mark in marks:
        if mark.name not in ("skip", "skipif", "xfail"):
            continue
        options = mark.kwargs
        conditions = [options["condition"]] if "condition" in options else list(mark.args)
        reason = options.get("reason") or f"pytest.mark.{mark.name}"
        if mark.name == "skip":
            yield Skip(Where(), mark.args[0] if mark.args else reason)
        elif any(isinstance(condition, str) for condition in conditions):
            raise UsageError(f"Only pytest can evaluate the string in pytest.mark.{mark.name}.")
        elif any(conditions or [True]):
            if mark.name == "skipif" or not options.get("run", True):
                yield Skip(Where(), reason)
            else:
                kind = Xfail if options.get("strict") else _LenientXfail
                rule = kind(Where(), reason, options.get("raises"))
                rule.spelling = "pytest.mark.xfail"
                yield rule


def _checked(mark: Any, build: Any) -> Mark:
    made: Mark
    try:
        inspect.signature(build).bind(*mark.args, **mark.kwargs)
    except TypeError as error:
        made = Misuse(f"was called wrongly: {error}.")
    else:
        try:
            made = build(*mark.args, **mark.kwargs)
        except UsageError as error:
            made = Misuse(str(error))
    made.spelling = f"pytest.mark.{mark.name}"
    return made


def _world_size(*sizes: object) -> Mark:
    return WorldSizes(arguments.each(arguments.count, sizes))


def _parametrize(
    argnames: Any, argvalues: Any, indirect: Any = False, ids: Any = None, scope: Any = None
) -> Mark:
    names = arguments.parameter_names(argnames)
    if indirect or scope not in (None, "function"):
        return Indirect(names)
    # With one name in a list, or with a comma after the name, pytest takes rows of one value.
    has_rows = not isinstance(argnames, str) or bool(re.search(r",\s*$", argnames))
    values, given_ids, marks = [], [], []
    for index, value in enumerate(argvalues):
        is_param = type(value).__name__ == "ParameterSet"
        row = value.values if is_param else value if has_rows or names[1:] else (value,)
        if not hasattr(row, "__len__") or len(row) != len(names):
            raise UsageError(f"needs {len(names)} values for {','.join(names)}, not {row!r}.")
        if index == arguments.MAX_VARIANTS:
            raise UsageError(f"has more than {index:,} values for {','.join(names)}.")
        values.append(tuple(row) if names[1:] else next(iter(row)))
        given_ids.append(value.id if is_param and isinstance(value.id, str) else None)
        marks.append(tuple(unpacked(value.marks)) if is_param else ())
    if callable(ids):  # pytest asks it about each value of a row.
        parts = [list(map(ids, value if names[1:] else (value,))) for value in values]
        ids = [None if None in row else "_".join(map(str, row)) for row in parts]
    listed = arguments.parameter_ids(ids or None, values, len(values)) or [None] * len(values)
    chosen = [own or listed[index] for index, own in enumerate(given_ids)]
    return PytestParametrize(names, values, chosen, marks)
