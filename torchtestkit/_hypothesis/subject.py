"""Defines what this package needs to know about the test that is running."""

from __future__ import annotations

from typing import Any, NamedTuple

from .peers import Peers


class Subject(NamedTuple):
    id: str
    name: str
    """This is the test's name in the source."""
    instance: Any
    """This is the object whose method the test is, or `None` for a function."""
    peers: Peers | None

    @property
    def database_key(self) -> str:
        """Returns a key that keeps this variant's saved examples apart from other variants'."""
        return str(self.instance.id()) if hasattr(self.instance, "id") else self.id
