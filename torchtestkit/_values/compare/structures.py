"""Compares two values part by part, down to their tensors and numbers."""

from __future__ import annotations

import dataclasses
import reprlib
from collections import Counter, OrderedDict
from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch

from ..foreign import array_types, python_scalar
from ..listing import MOST_ITEMS
from ..parts import (
    ATOMS,
    Kind,
    Opened,
    field_names,
    has_native_state,
    is_endless,
    is_equal_by_identity,
    is_stand_in,
    open_value,
    referent,
)
from ..plain import PLAIN
from ..walk import fill_in, look_into, members
from .arrays import compare_array_and_data, compare_arrays
from .elements import compare_numbers
from .extras import extras_to_compare
from .leaves import compare_leaves, compare_stand_ins
from .mismatch import Mismatch, brief, differ, unseen
from .options import EXACT, Options
from .own_equality import ask_eq
from .pair import NUMBER, Pair, Steps
from .strict import are_of_one_family, compare_calls, is_call, is_left_to_eq
from .tensors import compare_tensors


def mismatches(actual: object, expected: object, options: Options) -> list[Mismatch]:
    """Returns all that differs between two values, in the order of their parts."""
    return _run(iter([Pair(actual, expected, strict=options.strict)]), options)


def _run(start: Steps, options: Options) -> list[Mismatch]:
    """Compares each pair of containers once, however often it recurs or holds itself."""
    found: list[Mismatch] = []
    levels: list[tuple[Steps, Any, int]] = [(start, None, 0)]
    known: dict[Any, tuple[Pair, list[Mismatch]]] = {}  # Each pair, and its first mismatch.
    while levels:
        steps, key, before = levels[-1]
        if (step := next(steps, None)) is None:
            levels.pop()
            if key is not None:
                known[key][1].extend(found[before : before + 1])
        elif isinstance(step, Mismatch):
            found.append(step)
        elif type(step.actual) in ATOMS:
            levels.append((_compare(step, options), None, 0))
        elif (key := (id(step.actual), id(step.expected), step.in_object, step.strict)) in known:
            first, again = known[key]
            found += [replace(m, path=step.path + m.path[len(first.path) :]) for m in again]
        else:
            known[key] = step, []
            levels.append((_compare(step, options), key, len(found)))
    return found


def _compare(pair: Pair, options: Options) -> Steps:
    actual, expected = pair.actual, pair.expected
    ask = options.by_registered_function
    if ask is not None and (said := ask(actual, expected)) is not None:
        if said is not True:
            yield Mismatch(pair.path, str(said))
        return
    if type(actual) in PLAIN and type(expected) in PLAIN:
        yield from compare_tensors(actual, expected, options, pair.path)
        return
    if type(actual) is type(expected) and type(actual) in (list, tuple, dict) and not pair.strict:
        yield from _structures(pair, options)  # This is only a short cut, for the commonest case.
        return
    if is_stand_in(actual) or is_stand_in(expected):
        pair = pair.below("", referent(actual), referent(expected))
        is_left = is_stand_in(pair.actual) or is_stand_in(pair.expected)
        yield from compare_stand_ins(pair) if is_left else [pair]
        return
    if pair.strict and actual is expected and not issubclass(type(actual), array_types()):
        return
    a, e = python_scalar(actual), python_scalar(expected)
    if isinstance(a, NUMBER) and isinstance(e, NUMBER):
        yield from _numbers(a, e, pair, options)
    elif isinstance(a, array_types()) and isinstance(e, array_types()):
        yield from _by_own_eq(pair, options, compare_arrays)
    elif isinstance(a, array_types()) or isinstance(e, array_types()):
        yield from compare_array_and_data(replace(pair, actual=a, expected=e), options)
    elif type(a) in ATOMS and type(e) in ATOMS and range not in (type(a), type(e)):
        if a != e:
            yield differ(pair.path, "values", brief(a), brief(e))
    elif (is_call(a) or is_call(e)) and (steps := compare_calls(pair)) is not None:
        yield from steps
    elif is_left_to_eq(pair):
        if not actual == expected:  # noqa: SIM201
            yield differ(pair.path, "values", brief(actual), brief(expected))
    else:
        yield from _structures(pair, options)


def _structures(pair: Pair, options: Options) -> Steps:
    sides = [pair.actual, pair.expected]
    if pair.actual is pair.expected:
        opened = open_value(pair.actual)
        if opened is None or opened.kind in (Kind.OBJECT, Kind.REGISTERED):
            return iter(())
    if all(isinstance(side, ItemsView) for side in sides):
        sides = [dict(side) for side in sides]
    # A range is a sequence only here: it can hold no tensor, so no other walk need enter it.
    a, e = (
        Opened(Kind.SEQUENCE, range(len(x)), x)
        if type(x) is range and not x[MOST_ITEMS:]
        else look_into(x, pair.in_object, pair.survey)
        for x in sides
    )
    if type(pair.actual) is type(pair.expected) and pair.actual is not pair.expected:
        if a and e and options.keeps_identity and _is_only_itself(pair, a):
            a = e = None
        elif a or e or _hides_tensors(pair):  # One alone may hold a tensor yet.
            a, e = a or open_value(pair.actual), e or open_value(pair.expected)
    elif a and e and a.kind is not e.kind and any(map(is_endless, sides)):
        a = e = None  # It was opened as an object, but its type alone is no difference.
    if a is None or e is None:
        return compare_leaves(
            pair, a or e, lambda x, y: all(m.advice for m in mismatches(x, y, options))
        )
    is_one_type = type(pair.actual) is type(pair.expected)
    if a.kind in (Kind.SEQUENCE, Kind.MAPPING) and not (is_one_type or pair.strict):
        return _opened(pair, a, e, options)
    return _by_own_eq(pair, options, lambda pair, options: _opened(pair, a, e, options))


def _is_only_itself(pair: Pair, opened: Opened) -> bool:
    """Says whether two objects have no `__eq__` and no tensors of their own, and so are plain."""
    cls = type(pair.actual)
    is_an_object = pair.strict or opened.kind in (Kind.OBJECT, Kind.REGISTERED)
    if pair.in_object or not (is_an_object and is_equal_by_identity(cls)):
        return False
    return not pair.survey.have_their_own(pair.actual, pair.expected)


def _hides_tensors(pair: Pair) -> bool:
    """Says whether two objects that show no tensor keep some in a future or a closure."""
    opened = open_value(pair.actual)
    is_an_object = opened is not None and opened.kind is Kind.OBJECT
    return is_an_object and pair.survey.have_their_own(pair.actual, pair.expected)


def _by_own_eq(pair: Pair, options: Options, by_parts: Callable[[Pair, Options], Steps]) -> Steps:
    """Lets the type's own `__eq__` decide. Under a tolerance, the parts may overrule a no."""
    answer = ask_eq(pair.actual, pair.expected)
    if answer is None:
        yield from by_parts(pair, options)
    elif not answer:
        exactly = replace(options, atol=0, rtol=0, equal_nan=False, has_allowance=False)
        if options.is_lenient and _run(by_parts(pair, exactly), exactly):
            yield from by_parts(pair, options)
        else:
            names = " and ".join({type(x).__name__: None for x in (pair.actual, pair.expected)})
            shown = f"actual {brief(pair.actual)}, expected {brief(pair.expected)}"
            yield Mismatch(pair.path, f"values differ by the __eq__ of {names}: {shown}")


def _opened(pair: Pair, a: Opened, e: Opened, options: Options) -> Steps:
    actual, expected, path = pair.actual, pair.expected, pair.path
    is_one_type = type(actual) is type(expected)
    names = [field_names(actual), field_names(expected)]
    is_a_container = a.kind in (Kind.SEQUENCE, Kind.MAPPING)
    may_mix = are_of_one_family(actual, expected) if pair.strict else not _are_unlike(*names)
    if a.kind is not e.kind or not (is_one_type or (is_a_container and may_mix)):
        yield differ(path, "types", type(actual).__name__, type(expected).__name__)
        return
    if a.kind is Kind.MAPPING:
        yield from _mappings(pair, a, e, options)
    elif a.kind is Kind.SEQUENCE and len(a.parts) != len(e.parts):
        yield differ(path, "lengths", len(a.parts), len(e.parts))
    elif a.kind is Kind.SEQUENCE:
        for index, parts in enumerate(zip(a.parts, e.parts, strict=True)):
            yield pair.below(
                f".{names[0][index]}" if names[0] and names[1] else f"[{index}]", *parts
            )
    elif a.kind is Kind.DATACLASS:
        yield from _attributes(pair, _compared_fields(actual, a), _compared_fields(expected, e))
        yield from _attributes(pair, *extras_to_compare(pair, a, e))
    else:
        inside = replace(pair, in_object=pair.in_object or a.kind is Kind.OBJECT, strict=True)
        yield from _attributes(inside, members(a, pair.survey), members(e, pair.survey))
        if a.kind is Kind.OBJECT and has_native_state(type(actual)):
            yield unseen(path, f"a {type(actual).__name__} holds more than its attributes show.")
    if is_a_container and is_one_type and (a.extras or e.extras):
        yield from _attributes(pair.strictly(), *extras_to_compare(pair, a, e))


def _are_unlike(first: tuple[str, ...] | None, second: tuple[str, ...] | None) -> bool:
    return first is not None and second is not None and first != second


def _compared_fields(value: Any, opened: Opened) -> dict[str, Any]:
    compared = {f".{field.name}" for field in dataclasses.fields(value) if field.compare}
    fields = zip(opened.keys, opened.parts, strict=True)
    return {step: part for step, part in fields if step in compared}


def _attributes(pair: Pair, actual: dict[str, Any], expected: dict[str, Any]) -> Steps:
    fill_in(actual, pair.actual, expected)
    fill_in(expected, pair.expected, actual)
    missing, extra = _only_in(expected, actual), _only_in(actual, expected)
    yield from _unmatched(pair.path, "parts", missing, extra)
    for step in filter(actual.__contains__, expected):
        yield pair.below(step, actual[step], expected[step])


def _mappings(pair: Pair, a: Opened, e: Opened, options: Options) -> Steps:
    # A mapping is asked itself, since it may have its own idea of when two keys are the same. For
    # `==`, a dict is what it stores.
    actual, expected = (
        side
        if isinstance(side, Mapping) and not (pair.strict and isinstance(side, dict))
        else dict(zip(opened.keys, opened.parts, strict=True))
        for side, opened in ((pair.actual, a), (pair.expected, e))
    )
    missing = [key for key in e.keys if key not in actual]
    extra = [key for key in a.keys if key not in expected]
    holds_tensors = pair.survey.reaches
    # A tensor that is a key names a parameter. Only in a state, such as an optimizer's, may one
    # stand for its counterpart in another model.
    if (
        len(missing) == len(extra)
        and all(map(holds_tensors, missing + extra))
        and (
            pair.in_object
            or not options.keeps_identity
            or any(
                pair.survey.have_their_own(actual[ours], expected[theirs])
                for ours, theirs in zip(extra, missing, strict=True)
            )
        )
    ):
        for index, (ours, theirs) in enumerate(zip(extra, missing, strict=True)):
            yield pair.below(f".keys()[{index}]", ours, theirs)
            yield pair.below(f".values()[{index}]", actual[ours], expected[theirs])
    elif all(isinstance(side, Counter) for side in (pair.actual, pair.expected)):
        for key in missing + extra:  # What a counter lacks, it has counted zero times.
            yield pair.below(f"[{brief(key)}]", actual.get(key, 0), expected.get(key, 0))
    else:
        yield from _unmatched(pair.path, "keys", missing, extra)
    if pair.strict and all(isinstance(x, OrderedDict) for x in (pair.actual, pair.expected)):
        places = {key: place for place, key in enumerate(a.keys)}
        if (order := [places[key] for key in e.keys if key in places]) != sorted(order):
            yield differ(pair.path, "the orders of the keys", brief(a.keys), brief(e.keys))
    for key in filter(actual.__contains__, e.keys):
        step = f"[{brief(key) if holds_tensors(key) else repr(key)}]"
        yield pair.below(step, actual[key], expected[key])


def _only_in(these: Iterable[str], those: Mapping[str, Any]) -> list[str]:
    return [step for step in these if step not in those]


def _unmatched(path: str, noun: str, missing: list[Any], extra: list[Any]) -> Iterator[Mismatch]:
    for verb, keys in (("lacks the", missing), ("has the unexpected", extra)):
        if keys:
            yield Mismatch(path, f"actual {verb} {noun} {reprlib.repr(keys)}")


def _numbers(actual: complex, expected: complex, pair: Pair, options: Options) -> Steps:
    floats = not (isinstance(actual, int) and isinstance(expected, int))
    bounds = pair.bounds or options.bounds(torch.float64 if floats else torch.int64)
    if pair.strict:
        bounds = EXACT
        if pair.actual == pair.expected:  # numpy has its own idea of that for its scalars.
            return
    if isinstance(actual, bool) or isinstance(expected, bool):
        if actual != expected:
            yield differ(pair.path, "values", actual, expected)
    elif found := compare_numbers(actual, expected, bounds, options.equal_nan):
        yield Mismatch(pair.path, found)
