"""In a rank: which collectives it has issued, and whether it waits for one.

The facts come from torch's flight recorder, which is private, and from the test's own stack.
"""

from __future__ import annotations

import linecache
import os
import pickle
import sys
import threading
import traceback
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist

from .._report.tracebacks import is_plumbing
from .channel import Message

_TORCH = os.path.dirname(torch.__file__) + os.sep
_C10D = os.path.join(_TORCH, "distributed", "distributed_c10d.py")
# Where native code waits for collectives on a caller's behalf, as in DDP's backward pass.
_MAY_WAIT = tuple(_TORCH + part for part in ("distributed", "autograd", "_ops", "nn/parallel"))


def start_recording() -> None:
    os.environ.setdefault("TORCH_FR_BUFFER_SIZE", "2000")


def take(thread: int) -> Message | None:
    """`None` where this torch cannot tell, which leaves a deadlock to the timeout."""
    frame = sys._current_frames().get(thread)
    try:
        c10d: Any = torch._C._distributed_c10d
        # Its own stack traces take seconds to resolve.
        entries = pickle.loads(c10d._dump_fr_trace(includeStackTraces=False)).get("entries", [])
        entries = [entry for entry in entries if not entry["is_p2p"]]
        names = {entry["process_group"][0] for entry in entries}
        members = {name: _members(c10d, name) for name in names}
        collectives = [_describe(entry, members[entry["process_group"][0]]) for entry in entries]
    except (AttributeError, KeyError, TypeError, RuntimeError):
        return None
    recording = os.environ.get("TORCH_FR_BUFFER_SIZE", "0") != "0"
    if frame is None or not recording:
        return None
    return {
        "pending": [c for c, e in zip(collectives, entries, strict=True) if not e["retired"]],
        "issued": {collective["group"]: collective["number"] for collective in collectives},
        "forgotten": bool(entries and entries[0]["record_id"]),
        "waiting": _waiting(frame),
        "alone": threading.active_count() == 1,
        "place": _users_place(frame),
    }


def _members(c10d: Any, name: str) -> list[int]:
    try:
        return dist.get_process_group_ranks(c10d._resolve_process_group(name))
    except (RuntimeError, KeyError):  # It has been destroyed.
        return []


def _describe(entry: Message, members: list[int]) -> Message:
    return {
        "group": f"{entry['process_group'][0]} {members}",
        "members": members,
        "number": entry["collective_seq_id"],
        "name": entry["profiling_name"].rpartition(":")[2],
        "shapes": entry["input_sizes"],
        "timeout": entry["timeout_ms"] / 1000,
    }


def _waiting(frame: FrameType) -> str:
    """`last` if surely for the collective it issued last; `some` if perhaps for any; or `no`."""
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
