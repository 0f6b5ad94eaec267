"""Reports a rank's progress: which collectives the rank has issued, and whether it is waiting.

The facts come from torch's flight recorder, which is private, and from the test's own stack.
"""

from __future__ import annotations

import linecache
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Mapping
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist

from ..._outcomes.tracebacks import is_plumbing
from ..._processes.channel import Message

_TORCH = os.path.dirname(torch.__file__) + os.sep
_C10D = os.path.join(_TORCH, "distributed", "distributed_c10d.py")
# In these places native code waits for collectives on a caller's behalf, as in DDP's backward pass.
_MAY_WAIT = tuple(_TORCH + part for part in ("distributed", "autograd", "_ops", "nn/parallel"))


def start_recording() -> None:
    os.environ.setdefault("TORCH_FR_BUFFER_SIZE", "2000")


def take(thread: int) -> Message | None:
    """Returns this rank's progress. `None` means unknown, and leaves a deadlock to the timeout."""
    frame = sys._current_frames().get(thread)
    if frame is None or os.environ.get("TORCH_FR_BUFFER_SIZE", "0") == "0":
        return None
    try:
        return _take(frame) if _numbered_as_the_test_is(frame) else None
    except (AttributeError, KeyError, TypeError, ValueError, RuntimeError):
        return None


def _take(frame: FrameType) -> Message:
    c10d: Any = torch._C._distributed_c10d
    # The flight recorder's own stack traces take seconds to resolve.
    entries = pickle.loads(c10d._dump_fr_trace(includeStackTraces=False)).get("entries", [])
    entries = [entry for entry in entries if not entry["is_p2p"]]
    pending = [_describe(c10d, entry) for entry in entries if not entry["retired"]]
    # Making a group counts as its collective number 0.
    issued = dict.fromkeys(dist.distributed_c10d._world.pg_names.values(), 0)
    for entry in entries:
        group = entry["process_group"][0]
        issued[group] = max(issued.get(group, 0), entry["collective_seq_id"])
    if making := _group_being_made(frame):
        pending.append(_describe_making(making))
    others = [t for t in threading.enumerate() if t is not threading.main_thread()]
    return {
        "pending": pending,
        "issued": issued,
        "forgotten": bool(entries and entries[0]["record_id"]),
        "waiting": "last" if making else _waiting(frame),
        "alone": not others,
        "has_workers": not all(other.daemon for other in others),
        "place": _users_place(frame),
    }


def _group_being_made(innermost: FrameType) -> Mapping[str, Any] | None:
    """Returns the arguments of the call that is making a process group, if there is such a call.

    Newer versions of torch wait in a callee of that function, so the stack is searched.
    """
    for frame, _ in traceback.walk_stack(innermost):
        if frame.f_code.co_filename != _C10D:
            break
        if frame.f_code.co_name == "_new_process_group_helper" and "group_name" in frame.f_locals:
            return frame.f_locals
    return None


def _numbered_as_the_test_is(frame: FrameType) -> bool:
    """Whether torch numbers the ranks as the kit does. A test's own default group may not."""
    expected = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if dist.is_initialized():
        return (dist.get_rank(), dist.get_world_size()) == expected
    if making := _group_being_made(frame):
        return (making["group_rank"], making["group_size"]) == expected
    return True


def _describe_making(arguments: Mapping[str, Any]) -> Message:
    return {
        "group": arguments["group_name"],
        "members": list(arguments["global_ranks_in_group"] or range(arguments["group_size"])),
        "number": 0,
        "name": "new_group" if dist.is_initialized() else "init_process_group",
        "shapes": [],
        "timeout": arguments["timeout"].total_seconds(),
    }


def _members(c10d: Any, name: str) -> list[int]:
    try:
        return dist.get_process_group_ranks(c10d._resolve_process_group(name))
    except (RuntimeError, KeyError):  # The group has been destroyed.
        return []


def _describe(c10d: Any, entry: Message) -> Message:
    group = entry["process_group"][0]
    return {
        "group": group,
        "members": _members(c10d, group),
        "number": entry["collective_seq_id"],
        "name": entry["profiling_name"].rpartition(":")[2],
        "shapes": entry["input_sizes"],
        "timeout": entry["timeout_ms"] / 1000,
    }


def _waiting(frame: FrameType) -> str:
    """Says what the thread in `frame` is waiting for.

    The answer is `last` if it surely waits for the collective that was issued last, `some` if it
    may be waiting for any collective, and otherwise `no`.
    """
    file, function = frame.f_code.co_filename, frame.f_code.co_name
    waits = ".wait()" in linecache.getline(file, frame.f_lineno or 0)
    if file == _C10D:
        ends_by_itself = frame.f_locals.get("timeout") is not None
        if ends_by_itself or function in ("send", "recv"):
            return "no"
        return "last" if waits else "some"
    return "some" if waits or file.startswith(_MAY_WAIT) else "no"


def _users_place(innermost: FrameType) -> list[Any]:
    for frame, line in traceback.walk_stack(innermost):
        file = frame.f_code.co_filename
        if not file.startswith(_TORCH) and not is_plumbing(file):
            return [file, line, linecache.getline(file, line or 0).strip()]
    return ["", 0, ""]
