"""Gives each variant the marks by which `-m` selects it, and a line of the user's for editors."""

from __future__ import annotations

import functools
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from .._base.kit_class import is_kit_class
from .._unittest import places
from .._variants.names import stable_text
from .._variants.rules import Slow
from ._collection import case_of_node


class Labels:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if isinstance(item, pytest.Function) and is_kit_class(cls := item.cls):
            for node, name in ((item, item.originalname), (item.parent, None)):
                vars(node)["reportinfo"] = functools.partial(_report_info, node, cls, name)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, None]:
        """Without `-m` the marks come late, or a conftest would skip `slow` or `cuda` variants."""
        is_selecting = bool(self._config.getoption("markexpr", ""))
        if not is_selecting:
            yield
        for item in items:
            if (case := case_of_node(item)) is not None:
                item.own_markers += map(self._mark, _labels(case))
        if is_selecting:
            yield

    @functools.cache  # noqa: B019  # There is one instance, for the whole run.
    def _mark(self, name: str) -> pytest.Mark:
        self._config.addinivalue_line("markers", f"{name}: a variant of torchtestkit's")
        return getattr(pytest.mark, name).mark  # type: ignore[no-any-return]


def _labels(case: Any) -> Iterator[str]:
    variant, source = case.variant, case.source
    yield from filter(None, [variant.device, variant.dtype and stable_text(variant.dtype)])
    # A `when=` may depend on fixtures, so a test that it makes slow at times counts as slow.
    slow = (rule.where for rule in source.rules if isinstance(rule, Slow))
    traits = {
        "slow": any(where.when is not None or where.holds(variant) for where in slow),
        "compiled": variant.compiled,
        "multiprocess": variant.world_size is not None,
        "isolated": source.is_isolated,
        "sequential": source.is_sequential,
    }
    yield from (name for name, holds in traits.items() if holds)


def _report_info(node: Any, cls: type, method: str | None) -> tuple[Any, int | None, str]:
    usual: tuple[Any, int | None, str] = type(node).reportinfo(node)
    place = places.place_of(cls, method)
    return usual if place is None else (place[0], place[1] - 1, usual[2])
