"""Writes a rank's record: each call to a process group, for the checker in the parent.

This code runs in the middle of the test, which may have mocked anything. So it calls only
functions that were bound at import, and reads torch's own tables of groups.
"""

from __future__ import annotations

import functools
import inspect
import json
from _thread import RLock, get_ident
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from sys import _current_frames, _getframe
from typing import Any

import torch.distributed as dist

from ..._devices import collective_calls
from ..._devices.collective_calls import Call
from ..._devices.untraced import untraced
from ..protocol import record
from ..protocol.record import GroupId, Signature
from . import signatures
from .places import users_place
from .record_file import RecordFile

_SLOTS = 4096
_encode = json.JSONEncoder().encode
_c10d: Any = vars(dist).get("distributed_c10d")  # torch may have been built without it.
_allowances = 0


@contextmanager
def mismatch_allowed() -> Iterator[None]:
    """Lets the calls that this rank makes in the block disagree with its peers', or go unmatched.

    It is for a test that does so on purpose, and works as a decorator too. One rank's word covers
    both ends of a call. A deadlock still fails the test.

    Example:
        with mismatch_allowed():
            dist.all_reduce(bits.view(torch.int32) if self.rank else bits)
    """
    global _allowances
    _allowances += 1
    try:
        yield
    finally:
        _allowances -= 1


@dataclass
class Wait:
    """Says what a thread is blocked in. With no `calls`, that is work which was not recorded."""

    calls: list[int]
    timeout: float | None = None


@dataclass(slots=True)
class _Note:
    """Stands for one call, for as long as the call's work lives."""

    number: int
    signature: Signature
    if_dropped: Callable[[str, int], None] | None = None

    def __del__(self) -> None:
        if self.if_dropped is not None:
            self.if_dropped(record.DROPPED, self.number)


@functools.cache
def install() -> Callable[..., inspect.BoundArguments]:
    """Does the costly part of starting to record. Returns what names a new group's arguments."""
    collective_calls.install()
    return inspect.signature(_c10d._new_process_group_helper).bind


class Recording(collective_calls.Observer):
    def __init__(self, file: Path, rank: int, world_size: int) -> None:
        """Starts recording, for the rest of this process's life."""
        self.calls = 0
        self.waits: dict[int, Wait] = {}
        """This has an entry for each thread that is blocked in a call or in `Work.wait`."""
        self.is_excused = False
        """Whether the test has failed or skipped here, and so has left its peers' path."""
        self._rank, self._world_size = rank, world_size
        self._file, self._test_thread = RecordFile(file), get_ident()
        self._lock = RLock()
        self._slots: dict[Hashable, tuple[int, Signature]] = {}
        self._groups: dict[str, GroupId | None] = {}
        """This maps the name of each live group to its id, or to `None` if it is not recorded."""
        self._generations: Counter[Hashable] = Counter()
        self._is_renumbered = False
        self._unseen: set[str] = set()
        collective_calls.observe(self)
        make, bind = _c10d._new_process_group_helper, install()

        @functools.wraps(make)
        @untraced
        def recorded(*args: Any, **kwargs: Any) -> Any:
            return self._make(bind(*args, **kwargs).arguments, lambda: make(*args, **kwargs))

        _c10d._new_process_group_helper = recorded

    # These are the observer's methods.

    def call_begins(self, call: Call) -> None:
        group = self._id_of(call.group)
        if group is None:
            return
        place, may_mismatch = self._place(), self.is_excused or _allowances > 0
        key = signatures.identity(call), group, place, may_mismatch
        with self._lock:
            if (known := self._slots.get(key)) is None:
                if any(x.is_meta for x in call.inputs or call.outputs):
                    return
                has_tags = not _is_nccl(call)  # nccl matches messages by their order alone.
                fields = {"file": place[0], "line": place[1], "may_mismatch": may_mismatch}
                signature = signatures.describe(call, group, has_tags=has_tags, **fields)
                known = self._define(key, signature)
            call.notes[self] = _Note(self._begin(known[0]), known[1])

    def call_ended(self, call: Call, error: BaseException | None) -> None:
        if (note := call.notes.get(self)) is None:
            return
        self._end(note.number, record.RAISED if error else record.TAKEN)
        if error is None and note.signature.on_device:
            if not call.arguments.get("async_op", True):  # nccl then returns no work to wait for.
                self._write(record.AWAITED, note.number)
        elif error is None and note.signature.name in record.POINT_TO_POINT:
            note.if_dropped = self._write

    def wait_begins(self, notes: Sequence[_Note], timeout: timedelta | None) -> None:
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        self.waits[get_ident()] = Wait([note.number for note in notes], seconds)

    def wait_ended(self, notes: Sequence[_Note], work: Any, error: BaseException | None) -> None:
        self.waits.pop(get_ident(), None)
        for note in notes:
            note.if_dropped, signature = None, note.signature
            if error is not None:
                self._write(record.RAISED, note.number)
            elif signature.name == "recv" and signature.peer is None:
                sender = signature.group.members[work._source_rank()]
                self._write(record.SOURCE, note.number, sender)
            elif signature.on_device:
                self._write(record.AWAITED, note.number)

    def bypassed(self, method: str) -> None:
        self._cannot_see(f"{method}() is called on a backend itself, and not on its process group")

    # These methods keep track of groups.

    def _make(self, arguments: dict[str, Any], make: Callable[[], Any]) -> Any:
        name, ranks = arguments["group_name"], arguments["global_ranks_in_group"]
        size = arguments["group_size"]
        if not ranks and _c10d._world.default_pg is not None:
            return make()  # A library is making a world of its own, beside the default group.
        if not ranks:  # It is a new default group, so no other group is alive.
            self._groups.clear()
            self._is_renumbered = arguments["group_rank"] != self._rank or size > self._world_size
        world_size = _c10d._world.default_pg.size() if ranks else size
        group = self._new_id(name, ranks or range(size), world_size, arguments["backend"])
        if group is None:
            made = make()
        else:
            timeout = arguments["timeout"].total_seconds()
            signature = Signature(
                record.MAKING[bool(ranks)], group, *self._place(), timeout=timeout
            )
            with self._lock:
                number = self._begin(self._define(signature, signature)[0])
            try:
                made = make()
            except BaseException:
                self._end(number, record.RAISED)
                raise
            self._end(number, record.TAKEN)
            self._generations[group[:-1]] += 1
        self._groups[name] = group
        return made

    def _id_of(self, group: Any) -> GroupId | None:
        world = _c10d._world
        if not self._file.is_ours or (name := world.pg_names.get(group)) is None:
            return None
        if name not in self._groups:  # `split_group` has made it, or a library by hand.
            members = list(world.pg_group_ranks.get(group, ()))
            if members[group.rank() :][:1] != [self._rank] and group.size() > 1:
                self._cannot_see("a group numbers the ranks in a way of its own")
                members = []
            # As in a smaller world, a member's number is in doubt until that rank has used it.
            self._groups[name] = self._new_id(name, members, len(members), world.pg_map[group][0])
        return self._groups[name]

    def _new_id(self, name: str, ranks: Any, world_size: int, backend: str) -> GroupId | None:
        members = tuple(map(int, ranks))
        if len(members) < 2 or "fake" in str(backend):
            return None
        if self._is_renumbered:
            self._cannot_see("the default group numbers the ranks in a way of its own")
        if self._is_renumbered or self._rank not in members:
            return None
        return GroupId(name, members, world_size, self._generations[name, members, world_size])

    # These methods write the record.

    def _place(self) -> tuple[str, int]:
        place = users_place(_getframe(2))
        # A thread of autograd's or gloo's works for the line that the test's thread has reached.
        return place if place[0] else users_place(_current_frames().get(self._test_thread))

    def _define(self, key: Hashable, signature: Signature) -> tuple[int, Signature]:
        if len(self._slots) == _SLOTS:
            self._slots.clear()
        known = self._slots[key] = len(self._slots), signature
        self._write(record.SIGNATURE, known[0], _encode(vars(signature)))
        return known

    def _begin(self, slot: int) -> int:
        self.calls += 1
        self._file.append(f'["{record.BEGUN}",{self.calls},{slot}]\n')
        self.waits[get_ident()] = Wait([self.calls])
        return self.calls

    def _end(self, number: int, word: str) -> None:
        self.waits.pop(get_ident(), None)
        self._file.append(f'["{word}",{number}]\n')

    def _cannot_see(self, what: str) -> None:
        if what not in self._unseen:
            self._unseen.add(what)
            self._write(record.UNSEEN, _encode(what))

    def _write(self, word: str, *fields: object) -> None:
        """Each field must print as JSON."""
        self._file.append(f'["{word}",{",".join(map(str, fields))}]\n')


def _is_nccl(call: Call) -> bool:
    is_on_host = all(x.is_cpu for x in call.inputs or call.outputs)
    return not is_on_host and "nccl" in _c10d._world.pg_map[call.group][0]
