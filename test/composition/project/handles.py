"""A package's plugin, whose guard fails a test that leaves a handle open."""

import contextlib

import bodies

from torchtestkit import register_guard


@contextlib.contextmanager
def handles_closed(test_id, variant):
    before = len(bodies.OPEN_HANDLES)
    yield
    assert len(bodies.OPEN_HANDLES) == before, f"planted: {test_id} left a handle open"


def register():
    register_guard(handles_closed)
