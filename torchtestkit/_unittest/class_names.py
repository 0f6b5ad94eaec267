"""Finds the name by which a test class can be imported, and keeps classes from sharing an id.

`unittest` names a class by its `__module__` and `__qualname__`. All the classes that one function
makes have the same ones, such as `make.<locals>.Suite`, and none can be imported by them.
"""

from __future__ import annotations

import sys
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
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
_held_elsewhere: weakref.WeakKeyDictionary[type, Name] = weakref.WeakKeyDictionary()
"""The renamed classes that are named after a module other than the one that defined them."""


def own_name(cls: type) -> Name:
    return Name(cls.__module__, cls.__qualname__)


def name_in_ids(cls: type) -> Name:
    """Returns the name that the journal has for `cls`, which is the one that pytest sees."""
    if not _held_elsewhere:
        return own_name(cls)
    return _held_elsewhere.get(cls) or _through_template(_held_elsewhere, cls) or own_name(cls)


def _through_template(names: Mapping[type, Name], cls: type) -> Name | None:
    """Derives the name of a device class that was made after its template had been renamed."""
    template = vars(cls).get("_ttk_template")
    if template is None or (name := names.get(template)) is None:
        return None
    return Name(name.module, name.qualname + cls.__name__.removeprefix(template.__name__))


def importable_name(cls: type) -> Name | None:
    """Returns a name that leads to `cls`, which need not be its own."""
    name = name_in_ids(cls)
    found: object = sys.modules.get(name.module)
    for part in name.qualname.split("."):
        found = getattr(found, part, None)
    if found is cls:
        return name
    template = getattr(cls, "_ttk_template", None)
    modules = [cls.__module__, *(_made_by[c] for c in (cls, template) if c and c in _made_by)]
    return _bindings([cls], modules).get(cls)


def all_names(cls: type) -> list[Name]:
    """Returns every name that a file of known failures may have for `cls`."""
    old = _renamed_from.get(cls) or _through_template(_renamed_from, cls)
    return list(dict.fromkeys(filter(None, [own_name(cls), old, importable_name(cls)])))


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
    """Renames the loaded classes of a run, the kit's or not, whose ids would collide.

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
    """Leaves `__module__` alone, because `unittest` finds the class's `setUpModule` by it."""
    for suffix, cls in _with_device_classes(template):
        _renamed_from.setdefault(cls, own_name(cls))
        cls.__qualname__ = name.qualname + suffix
        if name.module != cls.__module__:
            _held_elsewhere[cls] = Name(name.module, cls.__qualname__)
            cls.__qualname__ = f"{name.module}.{cls.__qualname__}"
