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
from .catalog import catalog_of, is_abstract


def watch_module_of(cls: type) -> None:
    module = sys.modules.get(cls.__module__)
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


class _TestModule(types.ModuleType):
    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        if is_kit_class(value):
            collect(name, value)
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
