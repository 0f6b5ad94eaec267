"""Gives a test the same random numbers alone, in a suite and on every rank."""

from __future__ import annotations

import functools
import random
import sys
from contextlib import AbstractContextManager

import torch

from ... import _devices, _settings
from ..._variants.variant import Variant
from ..plugins import IDLE


def seed_generators(test_id: str, variant: Variant) -> AbstractContextManager[None]:
    reseed()
    return IDLE


def reseed() -> None:
    seed = _settings.current().seed
    random.seed(seed)
    if _has_accelerator():
        torch.manual_seed(seed)
    else:
        torch.default_generator.manual_seed(seed)  # This is 100 times cheaper.
    if (numpy := sys.modules.get("numpy")) is not None:
        numpy.random.seed(seed % 2**32)


@functools.cache
def _has_accelerator() -> bool:
    built_for = torch.accelerator.current_accelerator()
    unknown = built_for is not None and built_for.type not in _devices.KNOWN
    return unknown or bool(_devices.present_accelerators())
