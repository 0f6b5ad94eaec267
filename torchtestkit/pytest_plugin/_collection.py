"""Collects a class per device, and lets a name in the source select all its variants."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import partial
from typing import Any

import pytest

from .._base.errors import UsageError
from .._base.kit_class import case_of, is_kit_class, own_catalog
from .._ranks.protocol import repeats
from . import _internals
from ._wrappers import result_of

Node = pytest.Item | pytest.Collector


def case_of_node(node: Node) -> Any:
    """Returns the kit's `Case` behind a pytest item, or `None` if there is no such case."""
    if not isinstance(node, pytest.Function):
        return None
    catalog = own_catalog(node.cls or object)
    return catalog.cases.get(node.originalname) if catalog else case_of(node)


class Selection(pytest.Collector):
    """Matches a name on the command line, and yields nodes that keep their names and parents."""

    def __init__(self, *, members: Callable[[], Iterable[Node]], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._members = members

    def collect(self) -> Iterable[Node]:
        return self._members()


class Collection:
    def __init__(self, config: pytest.Config) -> None:
        self._asked_for = {part for argument in config.args for part in argument.split("::")[1:]}
        self._selected = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: Any, name: str, obj: Any) -> list[Node] | None:
        if not is_kit_class(obj):
            return None
        from .._collection.discovery import collect

        classes = collect(name, obj)
        if classes and inspect.isabstract(obj):  # pytest would drop the class silently.
            raise UsageError(
                f"{name} does not define {', '.join(sorted(obj.__abstractmethods__))}. "
                "Define it, or write __test__ = False if the class is only a base."
            )
        if classes == {name: obj}:
            return None
        nodes = [node for shown in classes.items() for node in _nodes_for(collector, *shown)]
        if name in self._asked_for:
            items = partial(_children, nodes[:])
            nodes.append(self._select(collector, name, items))
        return nodes

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        if isinstance(collector, pytest.Module):
            repeats.import_begins(str(collector.path))
        if (report := result_of((yield))) is None:
            return
        if report.passed:
            report.result[:] = _finished(collector, report.result)
        if not (self._asked_for and report.passed):
            return
        if isinstance(collector, Selection) and isinstance(
            collector.parent, pytest.Class | Selection
        ):
            return  # The members of this selection are one family already.
        families: dict[str, list[Node]] = {}
        for node in report.result:
            case = case_of_node(node)
            if case and case.source.name in self._asked_for and case.source.name != case.name:
                families.setdefault(case.source.name, []).append(node)
        for name, members in families.items():
            report.result.append(self._select(collector, name, members.copy))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Drops the duplicates that arise when both a class and one of its tests were asked for."""
        if self._selected:
            unique = {
                item.nodeid if case_of_node(item) else n: item for n, item in enumerate(items)
            }
            items[:] = unique.values()

    def _select(
        self, parent: pytest.Collector, name: str, members: Callable[[], Iterable[Node]]
    ) -> Selection:
        self._selected = True
        return Selection.from_parent(parent, name=name, members=members)


def _nodes_for(collector: Any, name: str, cls: type) -> list[Node]:
    """Asks every plugin to collect a device class. The hook may give a node, a list or `None`."""
    made = collector.ihook.pytest_pycollect_makeitem(collector=collector, name=name, obj=cls)
    nodes = made if isinstance(made, list) else [] if made is None else [made]
    for node in nodes:
        # The class is no attribute of its parent. Setting `obj` would skip the reading of marks.
        if isinstance(node, pytest.Class):
            node._getobj = lambda: cls  # type: ignore[method-assign]
    return nodes


def _children(classes: Sequence[Node]) -> list[Node]:
    collectors = [cls for cls in classes if isinstance(cls, pytest.Collector)]
    return [item for cls in collectors for item in _finished(cls, list(cls.collect()))]


def _finished(collector: pytest.Collector, nodes: list[Node]) -> list[Node]:
    if isinstance(collector, pytest.Class) and own_catalog(collector.obj):
        from ._methods import in_pytests_style

        nodes = list(in_pytests_style(collector, nodes))
    _internals.drop_placeholders(nodes)
    return nodes
