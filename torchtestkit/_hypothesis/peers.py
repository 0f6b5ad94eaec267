"""Defines what a property test needs from the other ranks."""

from __future__ import annotations

from typing import Any, Protocol


class Peers(Protocol):
    rank: int

    def gather(self, value: object, patience: float | None = None) -> list[Any] | None:
        """Returns every rank's value, or `None` once a rank has left or `patience` seconds pass."""

    def leave(self) -> None:
        """Tells the other ranks not to wait for this rank any more."""

    def has_lost_one(self) -> bool:
        """Whether some rank has left."""

    def collectives(self) -> dict[str, int]:
        """Returns how many collectives this rank has issued in each of its groups."""
