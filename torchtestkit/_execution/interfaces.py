"""The two seams of the engine: the `Test` that a front end gives it, and the `Executor`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Protocol

from .. import _devices
from .._base.errors import UsageError
from .._base.module_files import ModuleFile
from .._variants.case import Case
from .._variants.rules import Xfail
from .._variants.variant import Variant
from .recorder import Recorder


class Body(Protocol):
    """The engine's way to call a test's function: with its arguments, and compiled if need be."""

    variant: Variant
    """The test's variant, except that it is eager while triage reruns the test uncompiled."""

    def call(self, function: Callable[..., Any]) -> Any: ...

    async def call_async(self, function: Callable[..., Any]) -> Any: ...


@dataclass(frozen=True)
class Ranks:
    """The ranks that a multi-process test asks for."""

    size: int
    device_type: str
    backend: str | None
    auto_init: bool
    """Whether the kit makes the default process group before the test starts."""


@dataclass(frozen=True)
class Address:
    """Tells a child process where a test is, and which front end knows how to run it."""

    module: ModuleFile
    holder: str
    """The dotted name, inside the module, of the class or the function that has the test."""
    front_end: str
    """The name of a module with a function `run_in_child(holder, assignment)`."""


class Test:
    """One variant of one test: an id, and a `Case` with the variant, the rules and the function.

    This class is enough to run a bare function in this process. A front end, such as
    `_unittest/method_test.py`, overrides methods to add its fixtures and its own marks.
    """

    __test__ = False

    instance: Any = None
    """The object whose method this test is, if it is a method."""
    failure_type: type[BaseException] = AssertionError
    """The exception that means a failure, as opposed to an error."""
    control_flow: tuple[type[BaseException], ...] = ()
    """The exceptions with which the front end leaves a body early, and which are no events."""

    def __init__(self, id: str, case: Case) -> None:
        self.id, self.case = id, case

    def why_skipped(self) -> str | None:
        """Returns the reason for a skip that the front end knows of. It beats the kit's rules."""
        return None

    def expected_failures(self) -> list[Xfail]:
        return self.case.rules(Xfail)

    def device(self) -> str:
        """Returns the value of the test's `device` argument."""
        kind = _devices.KNOWN[self.case.variant.device or "cpu"]
        return kind.name(kind.current_index())

    def perform(self, body: Body, recorder: Recorder) -> None:
        """Calls the test's function through `body`, between the test's own fixtures.

        What this method raises is recorded. To go on after an error, tell `recorder` of it.
        """
        body.call(self.case.source.function)

    def reset(self) -> None:
        """Drops whatever `perform` has left on the test, such as tensors on `self`."""

    def set_aside(self) -> AbstractContextManager[None]:
        """Keeps what `perform` has left on the test, and puts that back after some reruns."""
        return nullcontext()

    def ranks(self) -> Ranks | None:
        """Returns `None` for a test that has no ranks."""
        variant = self.case.variant
        if variant.world_size is None:
            return None
        kind = variant.device or "cpu"
        return Ranks(variant.world_size, kind, _devices.KNOWN[kind].backend, auto_init=True)

    def address(self) -> Address:
        """Is asked only of a test that has ranks, or is isolated."""
        raise UsageError(f"{self.id}: this kind of test cannot run in a child process.")


class Executor(Protocol):
    """Runs tests somewhere: in this process, in child processes, or on torchrun's workers."""

    def why_skipped(self, test: Test) -> str | None:
        """Asks the gate, and adds the executor's own needs. It is called before each `execute`."""

    def execute(self, test: Test, recorder: Recorder) -> None:
        """Runs `test` inside the guards, and tells `recorder` all that happens."""
