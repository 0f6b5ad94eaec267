"""Prepares an exception for reading: it keeps only the user's frames, and adds notes below."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType, TracebackType

_KIT = os.path.dirname(os.path.dirname(__file__)) + os.sep
_KITS_COMPILER = os.path.join(_KIT, "_compile") + os.sep
_PYTESTS = (f"{os.sep}_pytest{os.sep}", f"{os.sep}pluggy{os.sep}")
_COMPILE_WRAPPERS = os.path.join("torch", "_dynamo", "eval_frame.py")


@dataclass(frozen=True)
class Place:
    file: str
    line: int
    function: str


def is_plumbing(file: str) -> bool:
    """Whether `file` is the kit's or pytest's, or has `contextlib`'s or the compiler's wrappers."""
    is_a_runners = file.startswith(_KIT) or any(folder in file for folder in _PYTESTS)
    return is_a_runners or file.endswith((contextlib.__file__, _COMPILE_WRAPPERS))


def chain(error: BaseException) -> Iterator[BaseException]:
    """Yields `error`, and every exception that is printed with it."""
    pending, seen = [error], set()
    while pending:
        current = pending.pop()
        if id(current) not in seen:
            seen.add(id(current))
            yield current
            members = getattr(current, "exceptions", ())
            linked = [current.__cause__, current.__context__]
            linked += members if isinstance(members, tuple) else ()
            pending += [other for other in linked if isinstance(other, BaseException)]


def users_entries(traceback: TracebackType | None) -> list[TracebackType]:
    """Returns the entries of `traceback`, without the kit's frames or those that runners hide."""
    entries: list[TracebackType] = []
    while traceback is not None:
        frame = traceback.tb_frame
        if entries and _is_part_of(frame.f_code, entries[-1].tb_frame.f_code):
            entries.pop()
        if not is_plumbing(frame.f_code.co_filename) and "__unittest" not in frame.f_globals:
            entries.append(traceback)
        traceback = traceback.tb_next
    return entries


def callers(frame: FrameType | None) -> list[FrameType]:
    """Returns `frame` and its callers, without the frames that compiling has put between them."""
    frames: list[FrameType] = []
    inner = None
    while frame is not None:
        is_resumed = inner is not None and _is_part_of(inner.f_code, frame.f_code)
        if not is_resumed and not frame.f_code.co_filename.startswith(_KITS_COMPILER):
            frames.append(frame)
        inner, frame = frame, frame.f_back
    return frames


def _is_part_of(inner: CodeType, outer: CodeType) -> bool:
    """Whether `inner` is the frame in which dynamo goes on with `outer` after a graph break."""
    is_resumed = inner.co_name.startswith("torch_dynamo_resume_in_")
    return is_resumed and inner.co_filename == outer.co_filename


def trim(error: BaseException) -> None:
    for link in chain(error):
        trimmed = None
        for entry in reversed(users_entries(link.__traceback__)):
            trimmed = TracebackType(trimmed, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
        link.with_traceback(trimmed)


def rebuild(places: Iterable[Place]) -> TracebackType | None:
    """Builds a traceback through lines that did not raise here, such as another process's."""
    traceback = None
    for place in reversed(list(places)):
        code = compile("getframe()", place.file, "eval")
        code = code.replace(co_name=place.function, co_firstlineno=max(place.line, 1))
        frame = FunctionType(code, {"getframe": sys._getframe})()
        traceback = TracebackType(traceback, frame, -1, place.line)
    return traceback


def release(error: BaseException) -> None:
    """Frees the frames of `error`, and so their tensors, even if someone keeps the exception."""
    for link in chain(error):
        for entry in users_entries(link.__traceback__):
            if entry.tb_frame.f_code.co_flags & _SUSPENDABLE:
                continue  # Clearing would close a generator that someone may still use.
            with contextlib.suppress(RuntimeError):  # The frame is still executing.
                entry.tb_frame.clear()
                entry.tb_frame.f_locals  # noqa: B018  # Refreshes the copy that a report took.
        link.with_traceback(None)


def release_keeping_lines(error: BaseException) -> None:
    """As `release`, but `error` can still be printed with the lines that it passed through."""
    places = [
        (link, [_place_of(entry) for entry in users_entries(link.__traceback__)])
        for link in chain(error)
    ]
    release(error)
    for link, its_places in places:
        link.with_traceback(rebuild(its_places))


def _place_of(entry: TracebackType) -> Place:
    code = entry.tb_frame.f_code
    return Place(code.co_filename, entry.tb_lineno or 0, code.co_name)


_SUSPENDABLE = 0x20 | 0x80 | 0x200  # CO_GENERATOR, CO_COROUTINE, CO_ASYNC_GENERATOR


def add_note(error: BaseException, note: str, replacing: str | None = None) -> None:
    """Adds a note to `error`, and drops earlier notes that start with `replacing`.

    Dropping matters because a mock may raise the same exception in many tests.
    """
    if sys.version_info < (3, 11):
        import exceptiongroup  # noqa: F401  # Teaches `traceback` to print notes.
    notes = vars(error).get("__notes__", [])
    kept = [old for old in notes if replacing is None or not str(old).startswith(replacing)]
    vars(error)["__notes__"] = [*kept, note]


def safe_text(show: Callable[[object], str], value: object) -> str:
    """Returns `show(value)`, or a stand-in if a user's `__str__` or `__repr__` raises."""
    try:
        return str(show(value))
    except Exception:
        return f"<{type(value).__name__} that cannot be printed>"
