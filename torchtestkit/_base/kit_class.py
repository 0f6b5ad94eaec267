"""Tells the kit's test classes from everybody else's, without importing torch.

The `Case` and the `Catalog` that a kit class holds are defined in packages that do import torch,
so this file knows them only as `Any`.
"""

from __future__ import annotations

from typing import Any, TypeGuard


class KitClass:
    """Marks `torchtestkit.TestCase`, and so every class that the kit expands and runs."""

    _ttk_case: Any = None


def is_kit_class(value: object) -> TypeGuard[Any]:
    # `isinstance` would ask a lazy proxy for its `__class__`, and so make the proxy load.
    return issubclass(type(value), type) and issubclass(value, KitClass)  # type: ignore[arg-type]


def case_of(test: object) -> Any:
    """Returns the `Case` of a kit test, an adopted test or a marked function's item, or `None`."""
    if isinstance(test, KitClass):
        return test._ttk_case
    return getattr(test, "__dict__", {}).get("_ttk_case")


def own_catalog(cls: type) -> Any:
    """Returns the `Catalog` of a class that has been expanded. A base's catalog does not count."""
    catalog = vars(cls).get("_ttk_catalog")
    # Some helpers make a class by copying another's attributes, and so copy its catalog too.
    return catalog if catalog is not None and catalog.cls is cls else None
