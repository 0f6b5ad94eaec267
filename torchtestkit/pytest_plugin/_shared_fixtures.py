"""Holds a file's wide fixtures in the server, so that its children share one set-up of each.

A fixture that leaves threads or open files makes a fork unsafe. The server then notes that in the
run's folder and asks to be replaced, and later servers leave the fixture to their children.
"""

from __future__ import annotations

import atexit
import time
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import pytest

from .._base.errors import UsageError, caution
from .._outcomes.events import Event, Kind
from .._outcomes.tracebacks import add_note
from .._processes import fork_safety
from .._ranks.protocol import repeats
from . import _internals
from ._children import is_of_unittest
from ._seeds import Seeds

_PAUSES = (0.0, 0.05, 0.5)  # A thread that has been joined takes a moment to leave the process.
_FOR_THE_REPORT = ("record_property", "record_testsuite_property", "record_xml_attribute")


class SharedFixtures:
    def __init__(self, session: pytest.Session, seeds: Seeds, folder: Path) -> None:
        self._session, self._seeds, self._folder = session, seeds, folder
        self._has_a_server = False
        self._kept = repeats.Kept()
        self._failure: BaseException | None = None
        """This is what the set-up for the next test has raised."""
        self._late: list[Event] = []
        """These went wrong as the fixtures of a class were torn down."""

    # These methods run in the server.

    def set_up(self, item: pytest.Function) -> bool:
        """Sets up what `item` needs and can share. Returns whether a fork is still safe."""
        if not self._has_a_server:
            self._has_a_server = True
            atexit.register(self.tear_down)  # The runner may end without a word.
        self._failure = None
        wide = [name for name in _wide(item) if not self._why_unshared(item, name)]
        # Each comes after those that it needs, so that a hazard is blamed on the right one.
        ordered = (n for name in wide for n in _internals.with_dependencies(item, [name])[::-1])
        with self._kept.noting():
            self._tear_down(keep=item.parent)
            self._seeds.seed(item)
            for name in dict.fromkeys(name for name in ordered if name in wide):
                if (hazard := self._set_up_one(item, name)) is not None:
                    self._note("unshared", item, name).write_text(hazard, encoding="utf-8")
                    return False
                if self._failure is not None:
                    break
        return True

    def tear_down(self) -> list[Event]:
        with self._kept.noting():
            self._tear_down(keep=None)
        events, self._late = self._late, []
        return events

    def _set_up_one(self, item: pytest.Function, name: str) -> str | None:
        """Returns why the fixture rules out a fork, if it does."""
        definition = _internals.definitions(item, name)[-1]
        held, before = definition.cached_result, fork_safety.Footprint.take()
        try:
            _internals.set_up(item, [name])
        except BaseException as error:
            note = f'The fixture "{name}" ran before the ranks started, once for all of them.'
            add_note(error, note, replacing=note)
            self._failure = error
        hazard = None
        for pause in () if definition.cached_result is held else _PAUSES:
            time.sleep(pause)
            if (hazard := fork_safety.hazard(before)) is None:
                break
        return hazard

    def _tear_down(self, keep: object) -> None:
        try:
            _internals.tear_down(self._session, keep)
        except BaseException as error:
            self._late.append(Event(Kind.ERROR, error))

    # These methods run in a rank or an isolated process.

    def inherit(self, item: pytest.Function) -> None:
        """Takes over what the server has set up, which stays the server's to tear down."""
        self._kept.apply()
        if self._failure is not None:
            raise self._failure
        _internals.drop_finalizers(item)

    def check(self, item: pytest.Function, of_the_runner: Sequence[str]) -> None:
        """Refuses, or warns of, each fixture that cannot be what it would be in the runner."""
        arguments = _internals.argument_names(item)
        named = _internals.with_dependencies(item, arguments)
        for name in of_the_runner:
            if name in _FOR_THE_REPORT and name in arguments:
                raise UsageError(
                    f'{item.name}: the fixture "{name}" cannot reach the report from a child '
                    "process. Print the value, since the report has what children print."
                )
            if not _internals.definitions(item, name):
                text = "does not reach child processes, which cannot load its plugin"
                if name in named:
                    raise UsageError(f'{item.name}: the fixture "{name}" {text}. Use a conftest.')
                self._warn(item, name, text)
        for name in _wide(item):
            why = self._why_unshared(item, name) if self._has_a_server else None
            if why is not None and name in named:
                raise UsageError(
                    f'{item.name}: child processes cannot share the fixture "{name}", because '
                    f'{why}, which a fork does not survive. Give it scope="function", or set '
                    "TORCHTESTKIT_START_METHOD=spawn. Each child then sets it up for each test."
                )
            is_cheap = _internals.definitions(item, name)[-1].func.__module__.startswith("_pytest.")
            if why is not None or not (self._has_a_server or is_cheap):
                why = why or "children start as fresh interpreters"
                self._warn(item, name, f"is set up again in each child of each test, because {why}")

    def _warn(self, item: pytest.Function, name: str, text: str) -> None:
        """Warns once in a run. It is shown, not raised, or a filter could fail the test."""
        try:
            self._note("warned", item, name).touch(exist_ok=False)
        except FileExistsError:
            return
        caution(f'torchtestkit: the fixture "{name}" {text}.', str(item.path))

    # Both sides read the notes.

    def _why_unshared(self, item: pytest.Function, name: str) -> str | None:
        """An earlier server may have found that this fixture, or one that it needs, is unsafe."""
        for need in _internals.with_dependencies(item, [name]):
            if (note := self._note("unshared", item, need)).exists():
                who = "it" if need == name else f'"{need}", which it needs,'
                return f"{who} {note.read_text(encoding='utf-8')}"
        return None

    def _note(self, kind: str, item: pytest.Function, name: str) -> Path:
        """Returns a file in which the children of a run note something about one fixture."""
        place = "".join(found.baseid for found in _internals.definitions(item, name)[-1:])
        return self._folder / f"{kind}-{quote(f'{place}:{name}', safe='')[-200:]}"


def _wide(item: pytest.Function) -> list[str]:
    """Returns the fixtures that outlive `item`. Outside a class, a class's fixture does not."""
    narrow = ("function",) if item.cls else ("function", "class")
    return [
        name
        for name in item.fixturenames
        if _internals.scope_of(item, name) not in narrow and not is_of_unittest(item, name)
    ]
