"""Defines the record: the file in which a rank notes each call that it makes to a process group.

A file outlasts a rank that gloo aborts, and writing to one wakes no other process. Each line is a
JSON list that starts with one of the words below, and zeros follow the last line. A rank numbers
its calls from 1.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

SIGNATURE = "signature"
"""With a slot and a `Signature`. Calls name the slot, until another signature takes it over."""
BEGUN = "begun"
"""With a call's number and its signature's slot. It is written before the backend sees the call."""
TAKEN = "taken"
"""With a call's number: the backend has accepted the call."""
RAISED = "raised"
"""With a call's number: the call, or a wait for it, has raised an error."""
AWAITED = "awaited"
"""With the number of a call on a device: what the rank launches from now on runs after the call."""
SOURCE = "source"
"""With the number of a receive from any source, and the rank that turned out to be the sender."""
DROPPED = "dropped"
"""With the number of a message whose work was let go before any wait, which gloo then abandons."""
UNSEEN = "unseen"
"""With a text that says what the rank has done out of the record's sight."""

POINT_TO_POINT = ("send", "recv")
MAKING = ("init_process_group", "new_group")
"""Making a group counts as the group's collective number 0."""

Counts = int | list[int] | None
"""A number of elements for every member of a group, or one for each, or none to speak of."""


class GroupId(NamedTuple):
    """Tells a process group from all others, in the same way on each of its members."""

    name: str
    members: tuple[int, ...]
    world_size: int
    """This is the size of the default group at the time."""
    generation: int
    """torch uses names again once the default group has been destroyed. This counts those uses."""


@dataclass(frozen=True, eq=False)
class Signature:
    """Holds what a call says, and where it is made. Ranks are numbered as the test's are."""

    name: str
    group: GroupId
    file: str = ""
    line: int = 0
    peer: int | None = None
    """This is a message's other end, or a collective's root. `None` receives from any source."""
    tag: int = 0
    shapes: list[list[int]] | None = None
    dtype: str = ""
    reduce_op: str = ""
    gives: Counts = None
    takes: Counts = None
    size: int = 0
    """This is the size of all the call's tensors, in bytes."""
    on_device: bool = False
    timeout: float | None = None
    """The call may have a timeout of its own, in seconds, in place of its group's."""
    may_mismatch: bool = False

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Signature:
        name, members, *rest = fields["group"]
        return cls(**{**fields, "group": GroupId(name, tuple(members), *rest)})
