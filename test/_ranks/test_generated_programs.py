"""The checker against a plain model, on generated programs that run in a random order of events."""

import random
import unittest
from collections import Counter

from test._ranks import programs
from test._ranks.scripted import Script, progress
from test.support import SLOW
from torchtestkit._ranks.diagnosis import deadlock
from torchtestkit._ranks.diagnosis.merge import diagnose
from torchtestkit._ranks.diagnosis.rank_log import RankLog

PROGRAMS = 10_000 if SLOW else 1000
FOR_EVER = 1000  # Every rank that is blocked, or merely slow, has been so for this many probes.


class Simulation:
    """Runs a program as gloo might, and writes the records that its ranks would."""

    def __init__(self, program, lax):
        self.program, self.state = program, programs.State(program, lax)
        self.script, self.numbers = Script(program.size), {}
        for rank in range(program.size):
            self.issue(rank)

    def issue(self, rank):
        for call in self.state.issued(rank):
            if call not in self.numbers:
                self.numbers[call] = self.record(call)

    def record(self, call, **fields):
        group = {"group": str(call.group), "members": self.program.groups[call.group]}
        return self.script.call(call.rank, call.name, call.peer, tag=call.tag, **group, **fields)

    def moves(self):
        return [*filter(self.state.can_step, range(self.program.size)), *self.state.deliveries()]

    def move(self, move):
        if isinstance(move, tuple):
            self.state.deliver(*move)
            return
        verb, (call, *_) = self.program.steps[move][self.state.at[move]]
        if verb in ("run", "wait") and (call.name, call.peer) == ("recv", None):
            self.script.say(move, "source", self.numbers[call], self.state.delivered[call].rank)
        self.state.at[move] += 1
        self.issue(move)

    def log(self, rank, steady):
        finished, wait = self.state.has_finished(rank), None
        if not finished:
            verb, calls = self.program.steps[rank][self.state.at[rank]]
            if verb in ("run", "wait") and not self.state.can_step(rank):
                wait = self.numbers[calls[0]]
        taken = progress(self.script.ledger.calls_of(rank), wait, finished=finished)
        return RankLog(rank, done=finished, progress=taken, steady=steady)

    def logs(self):
        # A message that has met its receive is on its way for longer than a knot takes to prove.
        steady = deadlock.STEADY if self.state.deliveries() else FOR_EVER
        return [self.log(rank, steady) for rank in range(self.program.size)]


class TestPrograms(unittest.TestCase):
    def test_no_false_alarm_at_any_moment_and_no_deadlock_missed(self):
        seen = Counter()
        for seed in range(PROGRAMS):
            rng = random.Random(seed)
            run = Simulation(programs.generate(seed), lax=seed % 2)
            while True:
                moves = run.moves()
                if found := deadlock.find(run.logs(), run.script.ledger, 300):
                    self.assertEqual(programs.endings(run.state), {False}, (seed, found.text))
                    seen["proved while others ran" if moves else "proved"] += 1
                    break
                if not moves:
                    self.assertTrue(all(log.done for log in run.logs()), f"missed {seed}")
                    events = diagnose(run.logs(), run.script.ledger)
                    self.assertEqual(not events, run.state.is_over, seed)
                    seen["finished"] += 1
                    break
                run.move(rng.choice(moves))
        self.assertGreater(min(seen.values()), PROGRAMS / 20, seen)
        self.assertEqual(len(seen), 3)

    def test_the_same_on_a_device_whose_host_runs_ahead(self):
        """As on nccl: no wait blocks the host, until it reads a result at the very end."""
        seen = Counter()
        for seed in range(PROGRAMS // 3):
            program = programs.generate(seed, any_source=False)
            run = Simulation(programs.Program(program.groups, ((),) * program.size), lax=False)
            for rank in random.Random(seed).sample(range(program.size), program.size):
                for verb, calls in program.steps[rank]:
                    for call in calls:
                        if verb != "wait":
                            run.numbers[call] = run.record(call, on_device=True)
                        if verb in ("run", "wait"):
                            run.script.say(rank, "awaited", run.numbers[call])
            ledger, logs = run.script.ledger, []
            for rank in range(program.size):
                finished = ledger.holding(rank) is None
                taken = progress(ledger.calls_of(rank), finished=finished, inside="torch")
                logs.append(RankLog(rank, progress=taken, steady=FOR_EVER))
            finishes = deadlock.find(logs, ledger, 300) is None
            self.assertEqual({finishes}, programs.endings(programs.State(program)), seed)
            seen[finishes] += 1
        self.assertGreater(min(seen[True], seen[False]), PROGRAMS / 20)
