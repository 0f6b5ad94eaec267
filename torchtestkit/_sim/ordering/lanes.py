"""Keeps the timeline of each stream, and knows which stream is current on each device.

A backward pass runs each node on the stream of its forward operator. torch's C++ knows nothing of
sim's streams, so that is done here, by the sequence numbers that autograd gives its nodes.
"""

from __future__ import annotations

import functools
import itertools
import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import torch

from .. import context
from .timelines import Launch, Timeline

_C: Any = torch._C
_POOL = 32  # CUDA's streams come from pools of this size, which also bounds each clock.
_MOST_SWITCHES = 4096
_ACCUMULATES = 2**64 - 1  # This is the sequence number of every node that accumulates a gradient.


class Lane(Timeline):
    """Is the timeline of one stream. Number 0 is a device's default stream."""

    __slots__ = ("freed", "index", "number")

    def __init__(self, index: int, number: int) -> None:
        which = f"stream {number}" if number else "the default stream"
        super().__init__(f"{which} of {context.DEVICES[index]}")
        self.index, self.number = index, number
        self.freed: deque[tuple[int, Launch]] = deque(maxlen=256)
        """These are the sizes of blocks that were freed while another stream's launch used them."""


made: list[Lane] = []


@functools.cache
def get(index: int, number: int) -> Lane:
    made.append(lane := Lane(index, number))
    return lane


@functools.cache
def _numbers(index: int, is_urgent: bool) -> Iterator[int]:
    first = 1 + _POOL * is_urgent
    return itertools.cycle(range(first, first + _POOL))


def take(index: int, priority: int) -> Lane:
    return get(index, next(_numbers(index, priority < 0)))


def priority_of(lane: Lane) -> int:
    return -1 if lane.number > _POOL else 0


Choice = dict[int, Lane]
"""A choice maps device indices to their current streams. It is replaced, and never changed."""


@dataclass
class _Pass:
    callers: Choice
    node: int | None = None


class _OfThisThread(threading.local):
    def __init__(self) -> None:
        self.choice: Choice = {}
        self.switches: list[tuple[int, Choice]] = []
        """Each entry has the sequence number from which on a choice held."""
        self.backward: _Pass | None = None


thread = _OfThisThread()


def current(index: int) -> Lane:
    if thread.backward is not None:
        _follow_autograd(thread.backward)
    return thread.choice.get(index) or get(index, 0)


def make_current(lane: Lane) -> None:
    if current(lane.index) is not lane:
        _choose({**thread.choice, lane.index: lane})


def _choose(choice: Choice) -> None:
    thread.choice, switches = choice, thread.switches
    number = _C._autograd._get_sequence_nr()
    if switches and switches[-1][0] == number:
        switches.pop()
    if _sides(choice) != _sides(switches[-1][1] if switches else {}):
        switches.append((number, choice))
        del switches[:-_MOST_SWITCHES]


def _sides(choice: Choice) -> set[Lane]:
    return {lane for lane in choice.values() if lane.number}


@contextmanager
def backward_pass() -> Iterator[None]:
    if not (thread.switches or thread.choice):  # Everything has been on default streams.
        yield
        return
    outer, callers = thread.backward, thread.choice
    thread.backward = _Pass(callers)
    try:
        yield
    finally:
        thread.backward = outer
        _hand_over(callers)


def _follow_autograd(running: _Pass) -> None:
    node = _C._current_autograd_node()
    number = None if node is None else node._sequence_nr()
    if number not in (running.node, _ACCUMULATES):
        running.node = number
        if number is None:  # The pass is over, and its callbacks run on the caller's streams.
            _hand_over(running.callers)
        else:
            place = bisect_right(thread.switches, number, key=itemgetter(0))
            _hand_over(thread.switches[place - 1][1] if place else {})


def _hand_over(choice: Choice) -> None:
    """Makes other streams current, after they have waited for those that were, as autograd does."""
    if choice != thread.choice:
        for index in {*choice, *thread.choice}:
            old, new = (one.get(index) or get(index, 0) for one in (thread.choice, choice))
            new.wait_for(old.now())
        _choose(choice)
