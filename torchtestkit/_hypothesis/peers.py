"""What a property test needs of the other ranks."""

from __future__ import annotations

from typing import Any, Protocol


class Peers(Protocol):
    rank: int

    def gather(self, value: object, patience: float | None = None) -> list[Any] | None:
        """Every rank's value; or `None` once one has left, or after `patience` seconds."""

    def leave(self) -> None:
        """Tells the others not to wait for this rank any more."""

    def has_lost_one(self) -> bool:
        """Whether some rank has left."""

    def collectives(self) -> dict[str, int]:
        """How many this rank has issued in each of its groups."""
