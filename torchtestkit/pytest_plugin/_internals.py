"""Holds what the engine's front end needs of pytest's private API. It has been stable since 7."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pytest
from _pytest import runner
from _pytest.config import _prepareconfig

_PLACEHOLDER = "<no id>"
NO_ID: Any = getattr(pytest, "HIDDEN_PARAM", _PLACEHOLDER)
"""As the id of a parameter, this leaves a test's id as it was."""


def drop_placeholders(nodes: Iterable[Any]) -> None:
    """Takes `NO_ID` out of the ids, which pytest does by itself from version 8.4."""

    def without(text: str) -> str:
        return text.replace(f"[{_PLACEHOLDER}]", "").replace(f"-{_PLACEHOLDER}", "")

    for node in nodes if NO_ID is _PLACEHOLDER else ():
        node.name, node._nodeid = without(node.name), without(node.nodeid)


def skipped(reason: str) -> BaseException:
    """Returns a skip that pytest reports at the test's line, and not at the kit's."""
    return pytest.skip.Exception(reason, _use_item_location=True)


# Fixtures


def definitions(item: Any, name: str) -> Sequence[pytest.FixtureDef[Any]]:
    """Returns the fixtures of this name that an item or a function's definition sees."""
    return list(item._fixtureinfo.name2fixturedefs.get(name, ()))


def is_a_fixture(item: Any, name: str) -> bool:
    """Whether `item` could ask for a fixture of this name."""
    where = item if pytest.version_tuple >= (8, 1) else item.nodeid
    return name == "request" or bool(item.session._fixturemanager.getfixturedefs(name, where))


def scope_of(item: Any, name: str) -> str:
    """A parameter may give its fixture a scope. A name that has no fixture counts as narrow."""
    scopes = getattr(getattr(item, "callspec", None), "_arg2scope", {})
    if name in scopes:
        return str(scopes[name].value)
    return next((found.scope for found in reversed(definitions(item, name))), "function")


def argument_names(item: Any) -> Sequence[str]:
    return tuple(item._fixtureinfo.argnames)


def with_dependencies(item: Any, names: Iterable[str]) -> list[str]:
    """Returns these fixtures, and those that they ask for in turn."""
    found = list(names)
    for name in found:
        needs = (need for definition in definitions(item, name) for need in definition.argnames)
        found += [need for need in dict.fromkeys(needs) if need not in found]
    return found


def value_of(item: Any, name: str) -> Any:
    return item._request.getfixturevalue(name)


def around_fixtures(item: Any, wrapper: Callable[[Callable[[], None]], None]) -> None:
    """Has `wrapper` make the call that sets up the item's fixtures, in this attempt at the item."""
    request = item._request
    fill = request._fillfixtures

    def fill_once() -> None:
        del request._fillfixtures
        wrapper(fill)

    request._fillfixtures = fill_once


def forget_fixture(metafunc: Any, name: str) -> None:
    """Takes a fixture from a function, along with those that only it asks for."""
    metafunc.definition._fixtureinfo.name2fixturedefs.pop(name, None)
    metafunc.definition._fixtureinfo.prune_dependency_tree()


def has_no_value(metafunc: Any, name: str) -> bool:
    """Whether a function needs `name`, and neither a fixture nor a parameter gives it."""
    given = [getattr(call, "funcargs", call.params) for call in metafunc._calls[:1]]
    is_given = definitions(metafunc.definition, name) or any(name in each for each in given)
    return name in metafunc.fixturenames and not is_given


def abandon_fixture(definition: Any, request: Any) -> None:
    """Ends a fixture whose set-up a timeout has cut short. pytest would leave it half made."""
    definition.cached_result = None, None, None
    definition.finish(request)


def forget_failed_fixtures(item: Any) -> None:
    """Has a wide fixture that raised be set up again, where pytest would raise its error again."""
    for found in item._fixtureinfo.name2fixturedefs.values():
        for definition in found:
            if definition.cached_result is not None and definition.cached_result[2] is not None:
                definition.cached_result = None
                definition._finalizers.clear()


def give_value(definition: Any, request: Any, value: object) -> None:
    """Does what a `pytest_fixture_setup` hook must, when it returns a value of its own."""
    definition.cached_result = value, definition.cache_key(request), None


# Items


def generate(collector: Any, name: str, function: Callable[..., Any], kind: Any) -> list[Any]:
    """Returns an item of this `kind` for each set of parameters that pytest gives `function`."""
    return [
        kind.from_parent(
            collector,
            name=item.name,
            originalname=name,
            callspec=getattr(item, "callspec", None),
            fixtureinfo=item._fixtureinfo,
        )
        for item in collector._genfunctions(name, function)
    ]


def forget_instance(item: pytest.Item) -> None:
    """Has a method's item make a new instance of its class."""
    for name in ("_obj", "_instance"):
        vars(item).pop(name, None)


# The protocol


def run_phase(item: Any, when: Any, *, log: bool, **more: Any) -> pytest.TestReport:
    if when == "setup" and not item._request:
        item._initrequest()
    try:
        return runner.call_and_report(item, when, log, **more)
    finally:
        if when == "teardown":
            item._request, item.funcargs = False, None


def run_unlogged(item: pytest.Item, nextitem: pytest.Item | None) -> None:
    runner.runtestprotocol(item, log=False, nextitem=nextitem)


def run_later_protocols(
    plugin: object, item: pytest.Item, nextitem: pytest.Item | None, *, but_pytests: bool = False
) -> Any:
    """Asks the plugins whose turn would have come after `plugin`'s, such as one for reruns."""
    hooks = item.ihook.pytest_runtest_protocol.get_hookimpls()
    given = {"item": item, "nextitem": nextitem}
    for hook in reversed(hooks[: [hook.plugin for hook in hooks].index(plugin)]):
        if but_pytests and hook.plugin is runner:
            break
        if (result := hook.function(*(given[name] for name in hook.argnames))) is not None:
            return result
    return None


def set_up(item: Any, names: list[str]) -> None:
    """Sets up some of an item's wide fixtures, and leaves them so without running the item."""
    every, item.fixturenames = item.fixturenames, names
    try:
        item.session._setupstate.setup(item)
    finally:
        item.fixturenames = every
        item.instance  # noqa: B018  # The teardown of a `unittest` item deletes the instance.
        tear_down(item.session, keep=item.parent)
        item._initrequest()


def tear_down(session: Any, keep: object) -> None:
    """Tears down every node that is not `keep` or one of its parents."""
    session._setupstate.teardown_exact(keep)


def finalizers(session: Any) -> dict[object, list[Callable[[], object]]]:
    """Returns pytest's own list of finalizers for each node that is set up, outermost first."""
    return {node: entry[0] for node, entry in session._setupstate.stack.items()}


def drop_finalizers(item: Any) -> None:
    """Forgets how to tear down all that is set up now, both its nodes and its fixtures."""
    for pending in finalizers(item.session).values():
        pending.clear()
    for name in item.fixturenames:
        for definition in definitions(item, name):
            definition._finalizers.clear()


# Sessions


def parse(arguments: list[str], plugin: object) -> pytest.Config:
    """Loads the plugins and the first conftests, as `pytest.main` does before all else."""
    return _prepareconfig(arguments, [plugin])


def start(config: pytest.Config) -> pytest.Session:
    """Starts a session that goes on after this call, which `pytest.main` cannot do."""
    session = pytest.Session.from_config(config)
    config._do_configure()
    config.hook.pytest_sessionstart(session=session)
    return session


def base_folder(config: Any) -> object:
    """Makes the folder that holds every `tmp_path`, if it is not there yet."""
    return hasattr(config, "_tmp_path_factory") and config._tmp_path_factory.getbasetemp()
