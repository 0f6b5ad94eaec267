"""Keeps hypothesis in step on every rank.

Each rank runs its own copy of hypothesis from the same seed. The next example depends only on how
the earlier examples ended, so the ranks agree on each ending, and all tell hypothesis the same.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from typing import Any

import hypothesis
from hypothesis.database import ExampleDatabase
from hypothesis.errors import StopTest, UnsatisfiedAssumption

from .._base.errors import UsageError
from .._outcomes.events import Timeout
from . import adapter
from .peers import Peers

_LEAST_PATIENCE = 3.0
_SHRINKING_SECONDS = 60.0  # Hypothesis's own limit would be reached at different examples.
_OUT_OF_STEP = "its failure left the ranks out of step"
_REJECTED = "assume() rejected an example on this rank alone, while others wait in a collective."
_DIFFERENT = (
    "The ranks drew different examples. Under @given, what is drawn or assumed must not depend on "
    "the rank: draw a value for every rank, and let each pick its own."
)


class ExampleFailed(Exception):
    """Tells hypothesis on every rank that some rank has failed, so that all ranks shrink alike."""


class Abandoned(BaseException):
    """Ends the search, uncaught by hypothesis. `error` is this rank's error to report, if any."""

    def __init__(self, error: BaseException | None, why: str = "") -> None:
        self.error, self.why = error, why


class Lockstep:
    def __init__(self, peers: Peers) -> None:
        self.error: BaseException | None = None
        """This is the exception that the latest example raised on this rank."""
        self._peers = peers
        self._slowest = 0.0
        self._first_failure: float | None = None

    def run(self, example: Callable[[], Any]) -> Any:
        if len(set(self._gather(adapter.fingerprint()))) > 1:
            raise Abandoned(UsageError(_DIFFERENT))
        self.error, returned, started = None, None, time.monotonic()
        try:
            returned = example()
        except (Abandoned, KeyboardInterrupt, Timeout):
            raise
        except BaseException as error:
            self.error = error
        self._slowest = max(self._slowest, time.monotonic() - started)
        endings = self._agree()
        if "failed" in endings:
            raise ExampleFailed from None
        if "stopped" in endings and self.error is not None:
            raise self.error
        hypothesis.assume("rejected" not in endings)
        return returned

    def _agree(self) -> set[str]:
        ending = _ending(self.error)
        own = self.error if ending == "failed" else None
        if own is not None and self._first_failure is None:
            self._first_failure = time.monotonic()
        overdue = (
            own is not None and time.monotonic() - (self._first_failure or 0) > _SHRINKING_SECONDS
        )
        report = [ending, adapter.fingerprint(), self._peers.collectives(), overdue]
        # A rank that gave up before a collective has left the other ranks waiting there for good.
        patience = max(_LEAST_PATIENCE, 3 * self._slowest)
        if ending == "rejected":  # No failure is known, so a slow peer is given much longer.
            everyones = self._gather(report, 10 * patience, UsageError(_REJECTED))
        else:
            everyones = self._gather(report, patience if own else None, own)
        endings, drawn, issued, overdues = zip(*everyones, strict=True)
        if any(overdues):
            raise Abandoned(own, f"shrinking took over {_SHRINKING_SECONDS:g} s")
        if len(set(drawn)) > 1 or (len(set(endings)) > 1 and _differ(issued)):
            if "failed" in endings:
                raise Abandoned(own, _OUT_OF_STEP)
            raise Abandoned(UsageError(_DIFFERENT))
        return set(endings)

    def _gather(
        self, value: object, patience: float | None = None, own: BaseException | None = None
    ) -> list[Any]:
        values = self._peers.gather(value, patience)
        if values is None and isinstance(own, UsageError) and self._peers.has_lost_one():
            own = None  # The rank that left has the reason.
        if values is None:
            raise Abandoned(own, _OUT_OF_STEP)
        return values


def _ending(error: BaseException | None) -> str:
    if isinstance(error, StopTest):
        return "stopped"
    if isinstance(error, UnsatisfiedAssumption):
        return "rejected"
    return "passed" if error is None else "failed"


def _differ(issued: Iterable[dict[str, int]]) -> bool:
    seen: dict[str, int] = {}
    return any(seen.setdefault(k, n) != n for counts in issued for k, n in counts.items())


class SharedDatabase(ExampleDatabase):
    """Lets every rank read the example database of rank 0. Only rank 0 writes."""

    def __init__(self, database: ExampleDatabase, peers: Peers) -> None:
        super().__init__()
        self._database, self._peers = database if peers.rank == 0 else None, peers

    def fetch(self, key: bytes) -> Iterable[bytes]:
        own = [] if self._database is None else [v.hex() for v in self._database.fetch(key)]
        everyones = self._peers.gather(own)
        return list(map(bytes.fromhex, everyones[0] if everyones else own))

    def save(self, key: bytes, value: bytes) -> None:
        if self._database is not None:
            self._database.save(key, value)

    def delete(self, key: bytes, value: bytes) -> None:
        if self._database is not None:
            self._database.delete(key, value)
