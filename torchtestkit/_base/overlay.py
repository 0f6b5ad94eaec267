"""Defines overlays: attributes that one class shows to runners, and its subclasses never see.

Expansion must not leak downwards: a subclass has its own marks and class decorators, which apply
to the tests as they were written.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

Show = Callable[["Overlay", object, bool], Any]
"""A `Show` takes the overlay, the instance or `None`, and whether a test loader is asking."""

_NOTHING: Any = object()


class Overlay:
    __slots__ = ("cls", "covered", "name", "show")

    def __init__(self, cls: type, name: str, show: Show) -> None:
        self.cls, self.name, self.show = cls, name, show
        self.covered = vars(cls).get(name, _NOTHING)
        setattr(cls, name, self)

    def __get__(self, instance: object, owner: type) -> Any:
        if owner is not self.cls:
            return self.written(instance, owner)
        # pytest lists tests through unittest's loader too. Any other caller must get a real
        # function, which it may call or decorate for another class. An unknown loader then runs a
        # variant twice, which is the safe way to be wrong.
        asker = sys._getframe(1).f_globals.get("__name__")
        return self.show(self, instance, asker == "unittest.loader")

    def written(self, instance: object, owner: type) -> Any:
        """Returns what the attribute lookup would give without this overlay, or `None`."""
        if self.covered is _NOTHING:
            return getattr(
                super(self.cls, owner if instance is None else instance), self.name, None
            )
        bind = getattr(type(self.covered), "__get__", None)
        return self.covered if bind is None else bind(self.covered, instance, owner)
