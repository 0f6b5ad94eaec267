"""What this package needs to know about the test that is running."""

from __future__ import annotations

from typing import Any, NamedTuple

from .peers import Peers


class Subject(NamedTuple):
    id: str
    name: str
    """The test's name in the source."""
    instance: Any
    """The object whose method the test is, or `None` for a function."""
    peers: Peers | None

    @property
    def database_key(self) -> str:
        """Keeps the saved examples of one variant apart from those of the others."""
        return str(self.instance.id()) if hasattr(self.instance, "id") else self.id
