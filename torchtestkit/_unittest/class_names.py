"""Finds the name by which a test class can be imported, and keeps classes from sharing an id.

`unittest` names a class by its `__module__` and `__qualname__`. All the classes that one function
makes have the same ones, such as `make.<locals>.Suite`, and none can be imported by them.
"""

from __future__ import annotations

import sys
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .._base.kit_class import own_catalog
from .._base.module_files import namespace_of


class Name(NamedTuple):
    module: str
    qualname: str


_namesakes: dict[Name, weakref.WeakSet[type]] = defaultdict(weakref.WeakSet)
"""The kit's classes, by the name that they were defined with."""
_made_by: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
"""The module whose import made each of them."""
_renamed_from: weakref.WeakKeyDictionary[type, Name] = weakref.WeakKeyDictionary()


def own_name(cls: type) -> Name:
    return Name(cls.__module__, cls.__qualname__)


def importable_name(cls: type) -> Name | None:
    """Returns a name that leads to `cls`, which need not be its own."""
    found: object = sys.modules.get(cls.__module__)
    for part in cls.__qualname__.split("."):
        found = getattr(found, part, None)
    if found is cls:
        return own_name(cls)
    template = getattr(cls, "_ttk_template", None)
    modules = [cls.__module__, *(_made_by[c] for c in (cls, template) if c and c in _made_by)]
    return _bindings([cls], modules).get(cls)


def all_names(cls: type) -> list[Name]:
    """Returns every name that a file of known failures may have for `cls`."""
    names = [own_name(cls), _renamed_from.get(cls), importable_name(cls)]
    template: Any = getattr(cls, "_ttk_template", None)
    if template is not None and (old := _renamed_from.get(template)) is not None:
        suffix = cls.__name__.removeprefix(template.__name__)
        names.append(Name(old.module, old.qualname + suffix))
    return list(dict.fromkeys(filter(None, names)))


def note_definition(cls: type, importer: str) -> None:
    _namesakes[own_name(cls)].add(cls)
    _made_by[cls] = importer


def tell_from_namesakes(cls: type) -> None:
    """Is called when a kit class is collected, and renames it only if its id would collide."""
    namesakes = list(_namesakes.get(own_name(cls), ()))
    if namesakes[1:]:
        modules = [cls.__module__, *map(_made_by.__getitem__, namesakes)]
        if len(bindings := _bindings(namesakes, modules)) > 1:
            for namesake, name in bindings.items():
                _rename(namesake, name)


def tell_apart(classes: Iterable[type]) -> None:
    """Does the same for all the classes of a run, the kit's or not, once they have been loaded.

    A class that no module has a name for, as one that `load_tests` made, gets a number.
    """
    by_name: dict[Name, list[type]] = defaultdict(list)
    for cls in dict.fromkeys(classes):
        by_name[own_name(cls)].append(cls)
    groups = {name: group for name, group in by_name.items() if group[1:]}
    colliding = [cls for group in groups.values() for cls in group]
    modules = [*(name.module for name in groups), *sys.modules] if colliding else []
    bindings = _bindings(colliding, modules)
    for name, group in groups.items():
        for number, cls in enumerate(group, 1):
            _rename(cls, bindings.get(cls) or Name(name.module, f"{name.qualname}_{number}"))


def _bindings(classes: Iterable[type], modules: Iterable[str]) -> dict[type, Name]:
    """Looks for each class among the globals of these modules. The first name found is taken."""
    wanted = set(map(id, classes))  # A metaclass may have its own idea of equality.
    found: dict[type, Name] = {}
    for module in dict.fromkeys(modules):
        for name, value in list(namespace_of(module).items()):
            if issubclass(type(value), type):
                for suffix, cls in _with_device_classes(value):
                    if id(cls) in wanted:
                        found.setdefault(cls, Name(module, name + suffix))
    return found


def _with_device_classes(cls: type) -> Iterator[tuple[str, type]]:
    """Yields the class and its device classes, each with the ending that its name has."""
    yield "", cls
    if (catalog := own_catalog(cls)) is not None:
        for device, device_class in catalog.device_classes.items():
            yield device.upper(), device_class


def _rename(template: Any, name: Name) -> None:
    for suffix, cls in _with_device_classes(template):
        _renamed_from.setdefault(cls, own_name(cls))
        cls.__module__, cls.__qualname__ = name.module, name.qualname + suffix
