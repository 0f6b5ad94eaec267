"""Lets the ranks of a test agree through their store, even when their group is out of step."""

from __future__ import annotations

import math
from functools import cached_property
from json import dumps, loads  # Bound now, so that a test's mocks see no calls from the kit.
from time import monotonic, sleep
from typing import Any

import torch.distributed as dist

from ..protocol import stores
from ..protocol.job import Group

_FIRST_POLL, _SLOWEST_POLL = 1e-4, 0.02


class StorePeers:
    def __init__(self, group: Group, rank: int) -> None:
        self.rank = rank
        self._group, self._turn = group, 0

    @cached_property
    def _store(self) -> Any:
        return stores.open_store(self._group, "torchtestkit/peers")

    def gather(self, value: object, patience: float | None = None) -> list[Any] | None:
        """Returns every rank's `value`, or `None` if a rank has left or `patience` has run out.

        `patience` is in seconds. Without it, only the test's timeout ends the wait.
        """
        self._turn += 1
        keys = [f"{self._turn}/{rank}" for rank in range(self._group.world_size)]
        self._store.set(keys[self.rank], dumps(value))
        deadline, pause = monotonic() + (patience or math.inf), _FIRST_POLL
        while True:
            # This is checked first, because a rank posts its last value before it leaves.
            has_left = self.has_lost_one()
            if self._store.check(keys):
                return [loads(self._store.get(key)) for key in keys]
            if has_left or monotonic() > deadline:
                return None
            sleep(pause := min(2 * pause, _SLOWEST_POLL))

    def leave(self) -> None:
        self._store.set("left", "")

    def has_lost_one(self) -> bool:
        return bool(self._store.check(["left"]))

    def collectives(self) -> dict[str, int]:
        counts = {}
        names: dict[Any, Any] = dist.distributed_c10d._world.pg_names
        for group, name in names.items():
            try:
                counts[str(name)] = group._get_sequence_number_for_group()
            except RuntimeError:  # This group's backend does not count its collectives.
                continue
        return counts
