"""Defines the engine's two seams: the `Test` that a front end supplies, and the `Executor`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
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
    """Calls a test's function for a front end: with its arguments, and compiled if need be."""

    variant: Variant
    """This is the test's variant, or its eager form while triage reruns the test uncompiled."""

    def call(self, function: Callable[..., Any], /, **fixtures: Any) -> Any: ...

    async def call_async(self, function: Callable[..., Any], /, **fixtures: Any) -> Any: ...


@dataclass(frozen=True)
class Ranks:
    """Describes the ranks that a multi-process test asks for."""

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
    """This is the dotted name, inside the module, of the class or function that has the test."""
    front_end: str
    """This names a module with a function `run_in_child(holder, assignment)`."""
    session: Mapping[str, Any] | None = None
    """If importing the module is not enough, this describes the runner's session, as JSON.

    The front end then finds the holder itself, and is a `Session`: see `_ranks/child/loading.py`.
    """


class Test:
    """Represents one variant of one test, as an id and a `Case` (variant, rules and function).

    This class is enough to run a bare function in this process. A front end, such as
    `_unittest/method_test.py`, overrides methods to add its fixtures and its own marks.
    """

    __test__ = False

    instance: Any = None
    """If this test is a method, this is the object that the method belongs to."""
    failure_type: type[BaseException] = AssertionError
    """An exception of this type is a failure, as opposed to an error."""
    control_flow: tuple[type[BaseException], ...] = ()
    """The front end raises these exceptions to leave a body early. They are not events."""
    rank: int | None = None
    """In a rank, this is the rank's number."""
    is_seeded: bool = False
    """Whether the front end has seeded the generators, in a way that honours the project's seed."""

    def __init__(self, id: str, case: Case) -> None:
        self.id, self.case = id, case

    def why_skipped(self) -> str | None:
        """Returns the front end's own reason for a skip, which beats the kit's rules."""
        return None

    def expected_failures(self) -> list[Xfail]:
        return self.case.rules(Xfail)

    def device(self) -> str:
        """Returns the value of the test's `device` argument."""
        kind = _devices.KNOWN[self.case.variant.device or "cpu"]
        return kind.name(kind.current_index())

    def argument(self, name: str) -> Any:
        """Returns the value of a parameter, or of `device`, `dtype`, `rank` or `world_size`."""
        variant = self.case.variant
        if name in variant.params:
            return variant.params[name]
        if name == "device":
            return self.device()
        return self.rank if name == "rank" else getattr(variant, name)

    def perform(self, body: Body, recorder: Recorder) -> None:
        """Calls the test's function through `body`, between the test's own fixtures.

        The engine records what this method raises. To go on after an error, pass the error to
        `recorder` instead.
        """
        body.call(self.case.source.function)

    def reset(self) -> None:
        """Drops whatever `perform` has left on the test, such as tensors on `self`."""

    def set_aside(self) -> AbstractContextManager[None]:
        """Saves what `perform` has left on the test, and restores that state after the block."""
        return nullcontext()

    def ranks(self) -> Ranks | None:
        """Returns `None` for a test that has no ranks."""
        variant = self.case.variant
        if variant.world_size is None:
            return None
        kind = variant.device or "cpu"
        return Ranks(variant.world_size, kind, _devices.KNOWN[kind].backend, auto_init=True)

    def address(self) -> Address:
        """Says where a child finds this test. Only a test with ranks or isolation is asked."""
        raise UsageError(f"{self.id}: this kind of test cannot run in a child process.")


class Executor(Protocol):
    """Runs tests somewhere: in this process, in child processes, or on torchrun's workers."""

    def why_skipped(self, test: Test) -> str | None:
        """Returns a reason to skip `test`, from the gate or from the executor's own needs.

        The engine calls this method before each `execute`.
        """

    def execute(self, test: Test, recorder: Recorder) -> None:
        """Runs `test` inside the guards, and tells `recorder` all that happens."""
