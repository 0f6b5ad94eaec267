"""Registers guards and tracked global state, both the kit's own and those of third parties.

A test file or a conftest calls `register_guard` or `register_state` directly. An installed package
offers a function that calls them, as an entry point in the group `torchtestkit.plugins`.
"""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

from .._base import entry_points
from .._base.errors import UsageError
from .._base.module_files import ModuleFile, being_imported
from .._base.paths import short_path
from .._outcomes.events import Kind, Timeout, kind_of
from .._outcomes.tracebacks import add_note
from .._variants.variant import Variant

GROUP = "torchtestkit.plugins"

Guard = Callable[[str, Variant], AbstractContextManager[object]]
G = TypeVar("G", bound=Guard)

IDLE = nullcontext()
"""What one of the kit's guards returns if it has nothing to do after the test."""


@dataclass(frozen=True)
class Origin:
    """Records where a guard or a piece of state was registered."""

    line: str
    """This is the `file:line` of the registering call."""
    is_the_kits: bool = False
    plugin: str | None = None
    """This describes the entry point that was being loaded, if there was one."""
    module: ModuleFile | None = None
    """A child repeats the call by importing this module, which was being imported at the time."""

    def __str__(self) -> str:
        return f"by the plugin {self.plugin}" if self.plugin else f"at {short_path(self.line)}"


@dataclass(frozen=True)
class RegisteredGuard:
    name: str
    guard: Guard
    origin: Origin

    def __str__(self) -> str:
        return f"the guard {self.name}, registered {self.origin}"


@dataclass(frozen=True, slots=True)
class State:
    name: str
    get: Callable[[], Any]
    set: Callable[[Any], object]
    origin: Origin

    def __str__(self) -> str:
        return f'the state "{self.name}", registered {self.origin}'


kits_guards: list[Guard] = []
kits_states: list[State] = []
others_guards: list[RegisteredGuard] = []
others_states: dict[str, State] = {}
_loading: str | None = None


def register_guard(guard: G) -> G:
    """Surrounds every kit test with a context manager, in this process, in isolation and in ranks.

    The guard encloses `setUp`, the body, `tearDown` and cleanups. Whatever it raises fails the
    test. It never sees the test's own exceptions, so its code after `yield` always runs.

    Args:
        guard: Takes the test's id and its `Variant`, and returns a context manager.

    Returns:
        `guard`, so that this function can be a decorator.

    Example:
        @register_guard
        @contextlib.contextmanager
        def no_checkpoints_left(test_id, variant):
            before = glob.glob("*.pt")
            yield
            assert glob.glob("*.pt") == before, f"{test_id} left a checkpoint behind"
    """
    if (origin := _origin()).is_the_kits:
        kits_guards.append(guard)
        return guard
    _check_call("register_guard(guard)", guard, "test_id", "variant")
    if inspect.isgeneratorfunction(guard):
        raise UsageError(
            f"register_guard({guard.__name__}) got a generator. Put @contextlib.contextmanager "
            "directly above its def."
        )
    if all(other.guard != guard for other in others_guards):
        name = getattr(guard, "__qualname__", type(guard).__qualname__)
        others_guards.append(RegisteredGuard(name, guard, origin))
    return guard


def register_state(name: str, get: Callable[[], Any], set: Callable[[Any], object]) -> None:
    """Has one more global value put back after each kit test that changes it.

    Under `TORCHTESTKIT_STRICT_STATE=1` such a test also fails, in isolation and in ranks too.

    Args:
        name: What a failure calls the value.
        get: Returns the value. The kit keeps a copy of the containers and tensors in it.
        set: Takes a value that `get` returned, and puts it back.

    Example:
        register_state("acme's kernel backend", acme.get_backend, acme.set_backend)
    """
    if (origin := _origin()).is_the_kits:
        kits_states.append(State(name, get, set, origin))
        return
    if not isinstance(name, str) or not name.strip():
        raise UsageError(f"register_state got {name!r} as the name. Write (name, get, set).")
    _check_call(f"register_state({name!r}, get, set)", get)
    _check_call(f"register_state({name!r}, get, set)", set, "value")
    # One line may run twice, as when a script is also imported by its name.
    earlier = others_states.get(name)
    if earlier and earlier.origin.line != origin.line and (earlier.get, earlier.set) != (get, set):
        raise UsageError(f"register_state got the name of {earlier}. Choose another.")
    others_states[name] = State(name, get, set, origin)


def guards() -> list[Guard]:
    """Returns the guards, outermost first: the kit's, and then the rest as they were registered."""
    load()
    if not others_guards:
        return kits_guards
    return [*kits_guards, *(functools.partial(_named, each) for each in others_guards)]


def load() -> None:
    """Calls each installed plugin once. If a plugin failed, every call raises its error."""
    if _loading is None and (problem := _load_all()) is not None:
        raise UsageError(str(problem)) from problem.__cause__


@functools.cache
def _load_all() -> UsageError | None:
    global _loading
    for entry in entry_points.in_group(GROUP):
        _loading = entry_points.describe(entry)
        try:
            entry.load()()
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # `sys.exit(0)` and `pytest.skip()` are errors too.
            problem = UsageError(
                f"The plugin {_loading} raised {type(error).__name__}: {str(error).rstrip('.')}. "
                "Mend it, or uninstall its package."
            )
            problem.__cause__ = error
            return problem
        finally:
            _loading = None
    return None


@contextmanager
def blamed_on(registered: RegisteredGuard | State) -> Iterator[None]:
    """Names `registered` in any error from the block, and turns a skip there into an error."""
    try:
        yield
    except (KeyboardInterrupt, Timeout):
        raise
    except BaseException as error:
        if kind_of(error) not in (Kind.FAILURE, Kind.ERROR):
            text = f"{registered}, raised {type(error).__name__}, but only a test can skip."
            raise UsageError(text[0].upper() + text[1:]) from error
        add_note(error, f"Raised by {registered}.")
        raise


@contextmanager
def _named(registered: RegisteredGuard, test_id: str, variant: Variant) -> Iterator[None]:
    with blamed_on(registered):
        manager: object = registered.guard(test_id, variant)
        if not isinstance(manager, AbstractContextManager):
            raise UsageError(f"A guard must return a context manager, and not {manager!r}.")
        with manager:
            yield


def _origin() -> Origin:
    """Describes the caller of `register_guard` or `register_state`."""
    caller = sys._getframe(2)
    if caller.f_globals.get("__name__", "").startswith("torchtestkit."):
        return Origin("", is_the_kits=True)
    line = f"{os.path.realpath(caller.f_code.co_filename)}:{caller.f_lineno}"
    return Origin(line, plugin=_loading, module=None if _loading else being_imported())


def _check_call(spelling: str, function: Any, *parameters: str) -> None:
    try:
        inspect.signature(function).bind(*parameters)
    except ValueError:  # Many functions that are written in C have no signature.
        pass
    except TypeError:
        raise UsageError(
            f"{spelling} got {function!r} where it needs a function that takes "
            f"({', '.join(parameters)})."
        ) from None
