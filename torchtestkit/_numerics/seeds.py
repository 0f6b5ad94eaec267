"""Seeds the generators that a test's code draws from: Python's, torch's and numpy's."""

from __future__ import annotations

import functools
import random
import sys

import torch

from .. import _devices


def seed_all(seed: int) -> None:
    random.seed(seed)
    if has_accelerator():
        torch.manual_seed(seed)
    else:
        torch.default_generator.manual_seed(seed)  # This is 100 times cheaper.
    if (numpy := sys.modules.get("numpy")) is not None:
        numpy.random.seed(seed % 2**32)


def generator_for(*words: object) -> torch.Generator:
    """Returns a generator on the CPU that draws the same numbers whenever `words` are the same."""
    return torch.Generator().manual_seed(random.Random(repr(words)).getrandbits(32))


@functools.cache
def has_accelerator() -> bool:
    built_for = torch.accelerator.current_accelerator()
    unknown = built_for is not None and built_for.type not in _devices.KNOWN
    return unknown or bool(_devices.present_accelerators())
