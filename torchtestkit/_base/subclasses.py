"""Lists the classes that derive from a class."""

from __future__ import annotations


def with_subclasses(root: type) -> list[type]:
    """Returns `root`, and then its subclasses at every depth."""
    classes = [root]
    for cls in classes:
        classes += type.__subclasses__(cls)
    return classes
