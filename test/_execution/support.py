"""Runs small kit classes in this process, on devices that a test makes up."""

import contextlib
import unittest
from dataclasses import dataclass
from unittest import mock

from torchtestkit import TestCase, _devices, _settings


@dataclass
class Accelerator(_devices.Device):
    type: str = "cuda"
    backend: str | None = "nccl"
    one_per_rank: bool = True
    ships_with_torch = True
    number: int = 1
    memory: int | None = None
    compute: tuple | None = None
    lacks: tuple = ()
    is_used: bool = False
    is_dead: bool = False
    waits: int = 0

    def count(self):
        return self.number

    def free_memory(self):
        return self.memory

    def capability(self):
        return self.compute

    def supports(self, dtype):
        return dtype not in self.lacks

    def is_initialized(self):
        return self.is_used

    def synchronize(self):
        self.waits += 1
        if self.is_dead:
            raise RuntimeError("device-side assert triggered")


@contextlib.contextmanager
def machine(*accelerators, **switches):
    """These devices and switches and no others, whatever the run around this test has."""
    present = ("cpu", *(device.type for device in accelerators))
    _devices.selected()  # Caches the real ones first.
    with (
        _settings.changed(**vars(_settings.Settings(**switches))),
        mock.patch.dict(_devices.KNOWN, {device.type: device for device in accelerators}),
        mock.patch.object(_devices, "ACCELERATORS", list(accelerators)),
        mock.patch.object(_devices, "selected", lambda: present),
    ):
        yield


class Result(unittest.TestResult):
    """Keeps what it is told of each test, by name: `"failure"`, or `"skip: why"`."""

    def __init__(self):
        super().__init__()
        self.told, self.texts, self.calls = {}, {}, []

    def _note(self, test, what, info=None):
        parent = getattr(test, "test_case", test)
        name = parent._testMethodName.removeprefix("test_")
        self.told.setdefault(name, []).append(what if parent is test else f"subtest {what}")
        self.calls.append(what)
        if info is not None:
            error = info[1]
            self.texts[name] = "\n".join([str(error), *getattr(error, "__notes__", ())])

    def startTest(self, test):
        super().startTest(test)
        self.calls.append("start")

    def stopTest(self, test):
        super().stopTest(test)
        self.calls.append("stop")

    def addSuccess(self, test):
        self._note(test, "pass")

    def addFailure(self, test, err):
        super().addFailure(test, err)
        self._note(test, "failure", err)

    def addError(self, test, err):
        super().addError(test, err)
        self._note(test, "error", err)

    def addSkip(self, test, reason):
        self._note(test, f"skip: {reason}")

    def addExpectedFailure(self, test, err):
        self._note(test, "xfail", err)

    def addUnexpectedSuccess(self, test):
        self._note(test, "unexpected success")

    def addSubTest(self, test, subtest, err):
        if err is not None:
            self._note(subtest, "failure" if issubclass(err[0], AssertionError) else "error", err)


def suite_of(*classes):
    return unittest.TestSuite(map(unittest.TestLoader().loadTestsFromTestCase, classes))


def run(*classes, result=None):
    return suite_of(*classes).run(result or Result())


def verdict_of(body, **switches):
    """Runs `body` as the one test of a kit class. Returns what the runner is told, and the text."""
    with machine(**switches):
        result = run(type("Sample", (TestCase,), {"test_it": body}))
    return result.told["it"], result.texts.get("it", "")
