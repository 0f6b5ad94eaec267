"""Makes a test module show runners its device classes, and its classes with their variants.

`unittest` has no hook for collection. It reads a module through `dir` and `getattr`, so the kit
overrides those two. Code inside the module reads its globals directly, and is not affected.
"""

from __future__ import annotations

import sys
import types
from typing import Any

from .. import _devices
from .._base.errors import UsageError
from .._base.kit_class import is_kit_class
from .._base.module_files import being_imported, module_file, namespace_of
from .._ranks.protocol import repeats
from .._unittest import class_names
from .catalog import catalog_of, is_abstract


def note_class(cls: type) -> None:
    """Is called as a kit class is defined, which a function in another module may be doing."""
    importer = being_imported()
    class_names.note_definition(cls, importer.name if importer else "__main__")
    _watch(sys.modules.get(cls.__module__))
    if importer is not None:
        _watch(sys.modules.get(importer.name))
    if (file := importer or module_file(namespace_of(cls.__module__))) is not None:
        repeats.import_reaches_a_class(file.file)


def _watch(module: object) -> None:
    if not isinstance(module, types.ModuleType) or isinstance(module, _TestModule):
        return
    if type(module) is types.ModuleType:
        module.__class__ = _TestModule
    else:
        module.__class__ = type(type(module).__name__, (_TestModule, type(module)), {})


def collect(name: str, cls: type) -> dict[str, type]:
    """Returns, by name, the classes that a runner should see for the module attribute `name`."""
    if is_abstract(cls):
        return {}
    catalog = catalog_of(cls)
    catalog.publish()
    return {
        name + device.upper(): device_class
        for device, device_class in catalog.device_classes.items()
    } or {name: cls}


def _takes_nothing(value: object) -> bool:
    """pytest passes the module to a `setUpModule` that takes it, and sees through no wrapper."""
    return isinstance(value, types.FunctionType) and value.__code__.co_argcount == 0


class _TestModule(types.ModuleType):
    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        if is_kit_class(value):
            collect(name, value)
        elif name == "setUpModule" and _takes_nothing(value):
            return repeats.step(name)(value)
        return value

    def __getattr__(self, name: str) -> Any:
        for device in _devices.KNOWN:
            stem = name.removesuffix(device.upper())
            template = vars(self).get(stem)
            if is_kit_class(template) and (device_class := collect(stem, template).get(name)):
                return device_class
        if fallback := getattr(super(), "__getattr__", None):
            return fallback(name)
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")

    def __dir__(self) -> list[str]:
        names = []
        for name in super().__dir__():
            value = vars(self).get(name)
            for shown in collect(name, value) if is_kit_class(value) else [name]:
                if shown != name and vars(self).get(shown) not in (None, self.__getattr__(shown)):
                    raise UsageError(
                        f"{self.__name__}.{shown} would hide a device class of {name}, which has "
                        "that name too. Rename one."
                    )
                names.append(shown)
        return list(dict.fromkeys(names))
