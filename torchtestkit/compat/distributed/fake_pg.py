"""Makes the `fake` backend known to `init_process_group`, as soon as this module is imported."""

from __future__ import annotations

import torch.distributed as dist

from ..._ranks.fake_world import register_fake_backend
from .._missing import explain_missing


class FakeStore(dist.Store):  # type: ignore[name-defined,misc]
    """The fake backend exchanges nothing, so its store holds nothing."""


register_fake_backend()

__getattr__ = explain_missing(__name__)
