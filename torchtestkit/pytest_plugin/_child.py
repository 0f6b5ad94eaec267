"""Runs a pytest item in a rank or an isolated process, among its own fixtures.

Nothing is pickled. The server is a pytest session that has collected the test's file. It sets up
the wide fixtures once, and then forks. Each child runs pytest's phases for the one item, and so
the function's fixtures. A child that is a fresh interpreter does all of that by itself.
"""

from __future__ import annotations

import atexit
import logging
import os
import sys
import time
import unittest
import warnings
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pytest

from .._base.errors import UsageError
from .._base.kit_class import is_kit_class
from .._outcomes.events import Event, Kind, Subtest
from .._outcomes.tracebacks import add_note
from .._processes import fork_safety
from .._ranks.child import loading
from .._ranks.child.assignment import Assignment
from .._ranks.protocol import repeats
from .._ranks.protocol.job import Job
from .._unittest.capture import Capture
from .._unittest.front_end import hand_over
from . import _internals
from ._attempt import Attempt
from ._child_session import ChildSession
from ._children import is_of_unittest
from ._item_test import engine_test, give_host, replaced
from ._seeds import Seeds
from ._surrounding import Surrounding
from ._variants import case_to_run

_RENDEZVOUS = ("MASTER_ADDR", "MASTER_PORT")
_PAUSES = (0.0, 0.05, 0.5)  # A thread that has been joined takes a moment to leave the process.
_FOR_THE_REPORT = ("record_property", "record_testsuite_property", "record_xml_attribute")
_OF_XDIST = {"worker_id": "PYTEST_XDIST_WORKER", "testrun_uid": "PYTEST_XDIST_TESTRUNUID"}


def start_session(job: Job) -> Child:
    return Child(job)


def run_in_child(item: pytest.Function, assignment: Assignment) -> None:
    assert isinstance(loading.session, Child)
    loading.session.run(item, assignment)


class Child(Surrounding):
    """Implements `Session`, and is the kit's plugin in that session."""

    def __init__(self, job: Job) -> None:
        assert job.session is not None
        super().__init__(Seeds())
        self._notes = Path(job.session["folder"])
        self._assignment: Assignment | None = None
        self._has_a_server = False
        self._kept = repeats.Kept()
        self._failure: BaseException | None = None
        """This is what the server's set-up for the next test has raised."""
        self._late: list[Event] = []
        """These went wrong as the server tore down the fixtures of a class."""
        self._meeting: dict[str, str] = {}
        self._pytest = ChildSession(job, self, self.seeds)

    def find(self, job: Job) -> pytest.Function:
        return self._pytest.find(job)

    # These methods run in the server.

    def set_up_shared(self, item: pytest.Function, job: Job) -> bool:
        if not self._has_a_server:
            self._has_a_server = True
            atexit.register(self.tear_down)  # The runner may end without a word.
        self._failure = None
        with self._kept.noting():
            self._tear_down(keep=item.parent)
            self.seeds.seed(item)
            for name in self._shared(item):
                if (hazard := self._set_up(item, name)) is not None:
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

    def _shared(self, item: pytest.Function) -> list[str]:
        """Returns the wide fixtures that the server can hold, each after those that it needs."""
        wide = [name for name in _wide(item) if not self._why_unshared(item, name)]
        return list(
            dict.fromkeys(n for name in wide for n in _needs_first(item, name) if n in wide)
        )

    def _set_up(self, item: pytest.Function, name: str) -> str | None:
        """Sets up one fixture, and returns why it rules out a fork, if it does."""
        held = _internals.definitions(item, name)[-1].cached_result
        before = fork_safety.Footprint.take()
        try:
            _internals.set_up(item, [name])
        except BaseException as error:
            note = f'The fixture "{name}" ran before the ranks started, once for all of them.'
            add_note(error, note, replacing=note)
            self._failure = error
        is_new = _internals.definitions(item, name)[-1].cached_result is not held
        for pause in _PAUSES if is_new else ():
            time.sleep(pause)
            if (hazard := fork_safety.hazard(before)) is None:
                break
        return hazard if is_new else None

    def _tear_down(self, keep: object) -> None:
        try:
            _internals.tear_down(self._pytest.session, keep)
        except BaseException as error:
            self._late.append(Event(Kind.ERROR, error))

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
        return self._notes / f"{kind}-{quote(f'{place}:{name}', safe='')[-200:]}"

    # These methods run in a rank or an isolated process.

    def run(self, item: pytest.Function, assignment: Assignment) -> None:
        self._assignment = assignment
        self._meeting = {n: os.environ[n] for n in _RENDEZVOUS if assignment.place is not None}
        self._kept.apply()
        if self._failure is not None:
            raise self._failure
        self._check_fixtures(item, assignment.job)
        _internals.drop_finalizers(item)  # What the server has set up is the server's to tear down.
        if is_kit_class(item.cls):
            item.cls._ttk_enter_child(assignment)
            _internals.forget_instance(item)
        if not logging.root.handlers:  # pytest would keep the records for a report that none sees.
            logging.root.addHandler(logging.StreamHandler(sys.__stderr__))
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        unittest.case.doModuleCleanups()

    def _check_fixtures(self, item: pytest.Function, job: Job) -> None:
        """Refuses, or warns of, each fixture that cannot be what it would be in the runner."""
        assert job.session is not None
        arguments = _internals.argument_names(item)
        named = _internals.with_dependencies(item, arguments)
        for name in job.session["fixtures"]:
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
        warning = RuntimeWarning(f'torchtestkit: the fixture "{name}" {text}.')
        warnings.showwarning(warning, RuntimeWarning, str(item.path), 1, line="")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool:
        _internals.run_unlogged(item, None)
        return True

    def begin(self, item: Any) -> AbstractContextManager[object]:
        assert self._assignment is not None
        if (case := case_to_run(item)) is None:
            self.seeds.seed(item)  # A fixture gives every rank the same numbers.
            return nullcontext()
        test = engine_test(item, case)
        return self.begin_attempt(Attempt(item, test, self._assignment.recorder, self._assignment))

    def call(self, item: Any) -> AbstractContextManager[object]:
        assert self._assignment is not None
        give_host(item)
        hand_over(instance := item.instance, self._assignment)
        capture = Capture(instance, self._assignment.recorder)
        return replaced(item, "runtest", lambda: instance(capture))

    def is_seeded(self) -> bool:
        return True

    @pytest.hookimpl(specname="pytest_fixture_setup", tryfirst=True)
    def pytest_fixture_setup_from_the_runner(self, fixturedef: Any, request: Any) -> object:
        """Gives all ranks one `tmp_path`, and so one `tmpdir`, and the runner's xdist worker."""
        name, plugin = fixturedef.argname, fixturedef.func.__module__
        value: object = None
        if (name, plugin) == ("tmp_path", "_pytest.tmpdir") and self._assignment is not None:
            value = self._assignment.place and self._assignment.place.shared_dir
        elif name in _OF_XDIST and plugin == "xdist.plugin":
            value = os.environ.get(_OF_XDIST[name])
        if value is not None:
            _internals.give_value(fixturedef, request, value)
        return value

    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        assert self._assignment is not None
        recorder = self._assignment.recorder
        if call.when == "setup":
            os.environ.update(self._meeting)  # A fixture may have chosen a port for each rank.
        if call.excinfo is not None:
            # During the body, only the `subtests` fixture has anything to report.
            subtest = Subtest(None, {}) if recorder.in_body else None
            recorder.raised(call.excinfo.value, in_body=recorder.in_body, subtest=subtest)


def _wide(item: pytest.Function) -> list[str]:
    """Returns the fixtures that outlive one test. A function that is in no class has no class's."""
    narrow = ("function",) if item.cls else ("function", "class")
    return [
        name
        for name in item.fixturenames
        if _internals.scope_of(item, name) not in narrow and not is_of_unittest(item, name)
    ]


def _needs_first(item: pytest.Function, name: str) -> list[str]:
    return _internals.with_dependencies(item, [name])[::-1]
