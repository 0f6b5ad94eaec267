"""Keeps the cases of one class, and the names under which runners find those cases.

A catalog is made on first use and never at the class statement, because class decorators such as
`mock.patch` run after that, and must find the tests as they were written.
"""

from __future__ import annotations

import unittest
from collections.abc import Callable, Mapping
from functools import partial
from types import MethodType
from typing import Any

from .._base.garbage_collector import collector_paused
from .._base.kit_class import own_catalog
from .._base.overlay import Overlay
from .._unittest.class_fixtures import ClassFixtures
from .._unittest.class_names import tell_from_namesakes
from .._variants.attach import names_of_tests
from .._variants.case import Case
from .._variants.expansion import expand
from .families import Family, ListedFamily

Families = Mapping[str, list[Case]]


def catalog_of(cls: Any) -> Catalog:
    if own_catalog(cls) is None:
        tell_from_namesakes(cls)
        with collector_paused():  # Expansion makes many objects, and no garbage.
            families = expand(cls, names_of_tests(cls), cls._ttk_scope())
            Catalog(cls, families, cls._ttk_make_device_classes())
    catalog: Catalog = own_catalog(cls)
    return catalog


def is_abstract(cls: type) -> bool:
    own = vars(cls)
    undone = getattr(cls, "__abstractmethods__", ())
    return not own.get("__test__", True) or any(name in own for name in undone)


class Catalog:
    def __init__(self, cls: Any, families: Families, device_classes: Mapping[str, Any]) -> None:
        """If `cls` is only a template, `device_classes` has its class for each device type."""
        self.cls, self.device_classes = cls, device_classes
        self.families: dict[str, list[Case]] = {}
        self.cases: dict[str, Case] = {}
        self.published = False
        self._overlays: dict[str, Overlay] = {}
        cls._ttk_catalog = self
        for device_class in device_classes.values():
            Catalog(device_class, {}, {})
        self._add(families)
        if not device_classes:
            ClassFixtures(cls, self.cases.values())

    def publish(self) -> None:
        """Makes the class list its variants from now on, in place of the names in its source.

        Until then the class looks as written. A loader that reached the class without going through
        its module has already listed the source names, and `instantiate` returns a suite for each
        name.
        """
        self.published = True
        for device_class in self.device_classes.values():
            catalog_of(device_class).publish()

    def class_for(self, case: Case) -> Any:
        """Returns the class that runs `case`.

        A case with no device stands in for a whole test, and goes to the first device class.
        """
        if not self.device_classes:
            return self.cls
        return self.device_classes.get(case.variant.device or "") or next(
            iter(self.device_classes.values())
        )

    def instantiate(self, name: str, build: Callable[[Case], unittest.TestCase]) -> Any:
        """Returns the value of `cls(name)`: a test that is yet to be initialised, or a suite."""
        if name not in self.cases and name not in self.families:
            if not callable(getattr(self.cls, name, None)):
                return object.__new__(self.cls)  # `unittest` knows what to say.
            # The name is `runTest`, has another prefix than "test", or was added to the class late.
            self._add(expand(self.cls, [name], self.cls._ttk_scope()))
        family = self.families.get(name, [])
        if name in self.cases and (self.published or family in ([], [self.cases[name]])):
            return object.__new__(self.class_for(self.cases[name]))
        return unittest.TestSuite(map(build, family))

    def _add(self, families: Families) -> None:
        self.families.update(families)
        for name, family in families.items():
            # Every source name gets an overlay, so that an equal id cannot hide the function.
            self._cover(name)
            for case in family:
                self.cases[case.name] = case
                self._cover(case.name)
        for device_class in self.device_classes.values():
            own = {
                name: [case for case in family if self.class_for(case) is device_class]
                for name, family in families.items()
            }
            catalog_of(device_class)._add(own)

    def _cover(self, name: str) -> None:
        if name not in self._overlays:
            self._overlays[name] = Overlay(self.cls, name, self._show)

    def _show(self, overlay: Overlay, instance: object, to_loader: bool) -> Any:
        name = overlay.name
        case, family = self.cases.get(name), self.families.get(name)
        if instance is None and not self.published:
            return overlay.written(None, self.cls)
        if to_loader and instance is None and family is not None:
            if case is None:
                return Family(name, partial(self._tests, family))
            if case in family and len(family) > 1:
                return ListedFamily(name, partial(self._tests, family))
        if case is not None and case.source.is_amended:
            function = case.source.function
            return function if instance is None else MethodType(function, instance)
        source = overlay if case is None else self._overlays[case.source.name]
        return source.written(instance, self.cls)

    def _tests(self, family: list[Case]) -> list[unittest.TestCase]:
        return [self.cls(case.name) for case in family]
