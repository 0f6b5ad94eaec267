"""Gives a test a folder for its checkpoints."""

from __future__ import annotations

import functools
import itertools
import tempfile
from typing import Any

import torch.distributed as dist

from ..._variants.wrapping import Test
from .._missing import explain_missing

_calls = itertools.count()


def with_temp_dir(func: Test) -> Test:
    """Sets `self.temp_dir` to an empty folder, which the ranks share if they have a group."""

    @functools.wraps(func)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        shared = getattr(self, "_ttk_shared_dir", None)
        if shared is not None and dist.is_initialized():
            # The folder outlives every rank, so an early rank cannot remove it under a later rank.
            (folder := shared / f"temp{next(_calls)}").mkdir(exist_ok=True)
            self.temp_dir = str(folder)
            return func(self, *args, **kwargs)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as own:
            names = [own]
            if dist.is_available() and dist.is_initialized():
                dist.broadcast_object_list(names)
            self.temp_dir = names[0]
            return func(self, *args, **kwargs)

    return wrapper


__getattr__ = explain_missing(__name__)
