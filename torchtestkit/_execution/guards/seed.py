"""Gives a test the same random numbers alone, in a suite and on every rank."""

from __future__ import annotations

import pickle
import random
import sys
from contextlib import AbstractContextManager

import torch

from ... import _settings
from ..._numerics.seeds import has_accelerator, seed_all
from ..._variants.variant import Variant
from .. import running
from ..plugins import IDLE


def seed_generators(test_id: str, variant: Variant) -> AbstractContextManager[None]:
    if not running.current().test.is_seeded:
        reseed()
    return IDLE


def reseed() -> None:
    seed_all(_settings.current().seed)


class Generators:
    """Remembers where the generators stand, after a project's own code has seeded or used them."""

    def __init__(self) -> None:
        numpy = sys.modules.get("numpy")
        self._seed, self._torch = torch.initial_seed(), torch.default_generator.get_state()
        self._python, self._numpy = random.getstate(), numpy and numpy.random.get_state()

    def have_moved(self) -> bool:
        now = Generators()
        return (
            now._python != self._python
            or not torch.equal(now._torch, self._torch)
            or pickle.dumps(now._numpy) != pickle.dumps(self._numpy)
        )

    def restore(self) -> None:
        """An accelerator goes back to its seed, since reading its state would initialise it."""
        if has_accelerator():
            torch.manual_seed(self._seed)
        torch.default_generator.set_state(self._torch)
        random.setstate(self._python)
        if self._numpy is not None:
            sys.modules["numpy"].random.set_state(self._numpy)


def is_seeded_by_the_project() -> bool:
    """Whether torch has a seed that someone chose, other than the kit's.

    Left alone, torch draws a seed of 53 bits or more. People write shorter ones.
    """
    seed = torch.initial_seed()
    return seed < 2**32 and seed != _settings.current().seed
