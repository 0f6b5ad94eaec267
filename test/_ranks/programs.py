"""Makes seeded programs of messages and collectives, and knows by brute force which can finish.

The model shares no code with the checker. `benchmarks/checker.py` runs the programs on real ranks.
"""

import itertools
import random
import time
from dataclasses import dataclass, replace

import torch
import torch.distributed as dist

ROOTED = ("broadcast", "reduce")
COLLECTIVES = ("all_reduce", "barrier", "all_gather", *ROOTED)


@dataclass(frozen=True)
class Call:
    id: int
    rank: int
    name: str
    group: int
    peer: int | None = None
    """The other end of a message, with `None` for any source, or the root of a collective."""
    tag: int = 0

    @property
    def is_message(self):
        return self.name in ("send", "recv")


@dataclass(frozen=True)
class Program:
    groups: tuple
    """The first is the whole world."""
    steps: tuple
    """Each rank's pairs of a verb and its calls. The verbs are `run`, `start`, `batch`, `wait`."""

    @property
    def size(self):
        return len(self.steps)

    def calls(self, rank, end=None):
        return [c for verb, calls in self.steps[rank][:end] if verb != "wait" for c in calls]


def generate(seed, *, any_source=True):
    """Lays out exchanges in an order that works, and then spoils about half of the programs."""
    rng, ids = random.Random(seed), itertools.count()
    size = rng.randint(2, 4)
    groups = [tuple(range(size))]
    for _ in range(rng.randint(0, 2)):
        groups.append(tuple(sorted(rng.sample(range(size), rng.randint(2, size)))))
    plans = [[] for _ in range(size)]
    for _ in range(rng.randint(2, 7)):
        members = groups[group := rng.randrange(len(groups))]
        kind, tag = rng.random(), rng.choice([0, 0, 0, 1, 7])
        if kind < 0.5:
            source, target = rng.sample(members, 2)
            named = None if any_source and rng.random() < 0.25 else source
            plans[source].append([Call(next(ids), source, "send", group, target, tag)])
            plans[target].append([Call(next(ids), target, "recv", group, named, tag)])
        elif kind < 0.65:
            for place, rank in enumerate(members):
                ends = {"send": members[(place + 1) % len(members)], "recv": members[place - 1]}
                plans[rank].append([Call(next(ids), rank, n, group, ends[n], tag) for n in ends])
        else:
            name, root = rng.choice(COLLECTIVES), rng.choice(members)
            for rank in members:
                peer = root if name in ROOTED else None
                plans[rank].append([Call(next(ids), rank, name, group, peer)])
    for _ in range(rng.choice([0, 0, 1, 1, 2])):
        _spoil(rng, rng.choice([plan for plan in plans if plan]), groups)
    return Program(tuple(groups), tuple(_with_waits(rng, plan) for plan in plans))


def _spoil(rng, plan, groups):
    at, how = rng.randrange(len(plan)), rng.random()
    call = plan[at][0]
    if how < 0.15:
        del plan[at]
    elif how < 0.3 and call.is_message:
        peer = rng.choice([rank for rank in groups[call.group] if rank != call.rank])
        plan[at][0] = replace(call, **rng.choice([{"tag": call.tag + 1}, {"peer": peer}]))
    else:
        plan.insert(rng.randrange(len(plan)), plan.pop(at))


def _with_waits(rng, plan):
    steps, started = [], []
    for calls in plan:
        verb = "batch" if calls[1:] else rng.choice(["run", "run", "start"])
        steps.append((verb, tuple(calls)))
        started += calls if verb != "run" else []
        while started and rng.random() < 0.6:
            steps.append(("wait", (started.pop(rng.randrange(len(started))),)))
    return (*steps, *(("wait", (call,)) for call in started))


def perform(program, rank, device="cpu", pause=None):
    """Runs one rank's part for real. `pause` is a step before which the rank is slow."""
    groups = [None, *(dist.new_group(list(members)) for members in program.groups[1:])]
    works = {}
    for number, (verb, calls) in enumerate(program.steps[rank]):
        if number == pause:
            time.sleep(3)
        if verb == "batch":
            kinds = {"send": dist.isend, "recv": dist.irecv}
            batch = [
                dist.P2POp(
                    kinds[c.name], torch.ones(2, device=device), c.peer, groups[c.group], c.tag
                )
                for c in calls
            ]
            works.update(zip(calls, itertools.cycle(dist.batch_isend_irecv(batch))))
        elif verb != "wait":
            works[calls[0]] = _start(calls[0], groups[calls[0].group], torch.ones(2, device=device))
        if verb in ("run", "wait"):
            works[calls[0]].wait()


def _start(call, group, x):
    if call.is_message:
        return getattr(dist, f"i{call.name}")(x, call.peer, group, call.tag)
    arguments = {
        "barrier": [],
        "all_reduce": [x],
        "all_gather": [[x.clone() for _ in range(dist.get_world_size(group))], x],
    }.get(call.name, [x, call.peer])
    return getattr(dist, call.name)(*arguments, group=group, async_op=True)


class State:
    """Says how far each rank has got, and which messages have arrived.

    If `lax`, a collective with a root may end on some members before the others have called it.
    """

    def __init__(self, program, lax=False):
        self.program, self.lax = program, lax
        self.at, self.delivered = [0] * program.size, {}

    def copy(self):
        other = State(self.program, self.lax)
        other.at, other.delivered = self.at[:], dict(self.delivered)
        return other

    def issued(self, rank):
        """A rank issues the calls of a step as it reaches the step."""
        return self.program.calls(rank, self.at[rank] + 1)

    def has_finished(self, rank):
        return self.at[rank] == len(self.program.steps[rank])

    def can_step(self, rank):
        if self.has_finished(rank):
            return False
        verb, calls = self.program.steps[rank][self.at[rank]]
        return verb in ("start", "batch") or self._has_ended(calls[0])

    def deliveries(self):
        """Returns each pair of a send and a receive that could meet now."""
        first = {}
        for call in (c for rank in range(self.program.size) for c in self.issued(rank)):
            if call.is_message and call not in self.delivered:
                first.setdefault(replace(call, id=0), call)
        return [
            (send, receive)
            for send, receive in itertools.permutations(first.values(), 2)
            if (send.name, receive.name, send.peer) == ("send", "recv", receive.rank)
            and (send.group, send.tag) == (receive.group, receive.tag)
            and receive.peer in (send.rank, None)
        ]

    def deliver(self, send, receive):
        self.delivered |= {send: receive, receive: send}

    @property
    def is_over(self):
        return all(map(self.has_finished, range(self.program.size))) and all(
            self._has_ended(call, lax=False)
            for rank in range(self.program.size)
            for call in self.issued(rank)
        )

    def _has_ended(self, call, lax=None):
        if call.is_message:
            return call in self.delivered
        members = self.program.groups[call.group]
        orders = {
            rank: [c for c in self.issued(rank) if c.group == call.group and not c.is_message]
            for rank in members
        }
        turn = orders[call.rank].index(call)
        alike = [
            rank
            for rank, order in orders.items()
            if order[turn:] and (order[turn].name, order[turn].peer) == (call.name, call.peer)
        ]
        is_lax = self.lax if lax is None else lax
        return len(alike) >= (2 if is_lax and call.name in ROOTED else len(members))


def endings(state):
    """Returns the set of answers to "did it finish?", over every order of events from `state`."""
    found, seen, pending = set(), set(), [state.copy()]
    while pending:
        state = pending.pop()
        while movers := list(filter(state.can_step, range(state.program.size))):
            state.at[movers[0]] += 1
        if (key := frozenset(state.delivered)) in seen:
            continue
        seen.add(key)
        pairs = state.deliveries()
        if not pairs:
            found.add(state.is_over)
        for pair in pairs:
            pending.append(state.copy())
            pending[-1].deliver(*pair)
    return found


def fate(program):
    """Returns `finishes`, `deadlocks`, or `either` if that depends on timing or on the backend."""
    found = endings(State(program)) | endings(State(program, lax=True))
    return "either" if len(found) > 1 else "finishes" if True in found else "deadlocks"
