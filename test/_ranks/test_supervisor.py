"""When the supervisor waits, releases and gives up, with scripted ranks on a clock of their own."""

import contextlib
import json
import unittest
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest import mock

from test._ranks.scripted import (
    CALLS_XFAIL,
    ECHO,
    FAILS,
    FAILS_AS_MARKED,
    FAILS_IN_A_SUBTEST,
    RAISES,
    SKIPS,
    SKIPS_A_SUBTEST,
    Script,
    ended,
    progress,
)
from torchtestkit._ranks.diagnosis.merge import diagnose
from torchtestkit._ranks.diagnosis.rank_log import RankLog
from torchtestkit._ranks.parent import supervisor
from torchtestkit._ranks.parent.terminal import PostMortem

NEVER = float("inf")
EPOCH = 5000.0


@dataclass
class Rank:
    """By default it is ready at once, passes after a second, and exits when it is released."""

    events: list = field(default_factory=list)
    ready: float = 0
    fails: float = 1
    done: float = 1
    also: list = field(default_factory=list)
    """Further `(time, message)` pairs."""
    waits_in: str | None = None
    """Until it is done, it is in this collective."""
    is_moving: bool = False
    answers: bool = True
    status: int | None = 0
    """What it exits with when it is released, if it does."""
    is_killable: bool = True
    lost_events: int = 0

    def script(self):
        count = len(self.events) + self.lost_events
        done = {"done": not self.events, "events": count, "evidence": {"graphs": 1}}
        return [
            (self.ready, {"ready": True}),
            *((self.fails, {"event": event}) for event in self.events),
            (self.done, done | {"imported": ["torch.optim"]}),
            *self.also,
        ]


def hangs(*events, **fields):
    return Rank(list(events), done=NEVER, **fields)


class World:
    """Stands in for the clock, the connections, the signals and the rest of a torchrun job."""

    def __init__(self, *ranks, seconds=20, elsewhere=None, has_all=True):
        self.ranks, self.elsewhere, self.now, self.turns = ranks, elsewhere, 0.0, 0
        self.mail = [(at, n, said) for n, rank in enumerate(ranks) for at, said in rank.script()]
        self.orders, self.signals, self.posts, self.relay = [], [], [], mock.Mock()
        script = Script(len(ranks) + (elsewhere is not None))
        unread = [(n, rank.waits_in) for n, rank in enumerate(ranks) if rank.waits_in]

        def read():
            while unread:
                script.call(*unread.pop(0))

        records = SimpleNamespace(ledger=script.ledger, has_all=has_all, read=read)
        clock = SimpleNamespace(monotonic=lambda: EPOCH + self.now, time=lambda: self.now)
        with mock.patch.multiple(supervisor, time=clock, control=self, converse=self.converse):
            self.supervisor = supervisor.Supervisor(
                {n: f"pid {n}" for n in range(len(ranks))},
                records,
                self,
                self.relay,
                contextlib.nullcontext,
                self if elsewhere else None,
            )
            self.supervisor.watch(seconds)
            self.all_gone = self.supervisor.finish()
        self.logs = self.supervisor.logs
        events = diagnose(self.logs, script.ledger)
        self.found = "\n".join(f"{e.kind.value}: {e.error or e.reason}" for e in events)

    def receive(self, seconds):
        self.turns += 1
        assert seconds > 0 and self.turns < 5000, "The supervisor spins, or never ends."
        self.now = max(self.now, min([self.now + seconds, *(at for at, *_ in self.mail)])) + 1e-6
        due = sorted((each for each in self.mail if each[0] <= self.now), key=lambda each: each[0])
        self.mail = [letter for letter in self.mail if letter[0] > self.now]
        return [(n, message) for _, n, message in due]

    def send(self, n, **order):
        self.orders.append((self.now, n, order))
        rank = self.ranks[n]
        if order.get("release") and rank.status is not None:
            self.mail.append((self.now, n, {"exit_code": rank.status}))
        if order.get("probe") and rank.answers:
            calls, place = int(bool(rank.waits_in)), ["x.py", int(self.now / 0.35) * rank.is_moving]
            taken = progress(calls, calls, place=place)
            taken = progress(calls, finished=True) if self.now >= rank.done else taken
            self.mail.append((self.now, n, {"progress": taken}))

    def times(self, order, rank):
        return [at for at, n, given in self.orders if n == rank and order in given]

    def _signal(self, name, pid):
        self.signals.append(f"{name} {pid}")
        if self.ranks[n := int(pid.split()[1])].is_killable:
            self.mail += [(self.now, n, {"event": RAISES}), (self.now, n, {"exit_code": -9})]

    def kill_alone(self, pid):
        self._signal("kill", pid)

    def abort(self, pid):
        self._signal("abort", pid)

    def converse(self, prompt):
        self.relay.converse(prompt)
        self.now += 100
        return "continue"

    def post(self, topic, log):
        self.posts.append((self.now, RankLog(**json.loads(json.dumps(log)))))

    def read(self, topic, rank):
        log = self.elsewhere(self.now)
        return log and vars(log)


class Check(unittest.TestCase):
    def check(self, world, found, *, at, within=0.25, signals=()):
        self.assertRegex(world.found, rf"\A{found}\Z")
        self.assertTrue(at <= world.now <= at + within, f"It ended at {world.now}, not at {at}.")
        self.assertEqual(world.signals, list(signals))


class TestEndings(Check):
    def test_a_pass_needs_every_rank_and_none_leaves_before_the_last(self):
        world = World(Rank(), Rank(done=6))
        self.check(world, "", at=6)
        self.assertEqual([round(at) for n in (0, 1) for at in world.times("release", n)], [6, 6])
        self.assertTrue(world.all_gone)
        for log in world.logs:
            self.assertEqual((log.body_ended, log.exit_code), (True, 0))
            self.assertEqual(log.evidence, {"graphs": 1})
        self.assertEqual(world.supervisor.imported, ["torch.optim"] * 2)

    def test_a_crash_after_the_test(self):
        self.check(World(Rank(), Rank(status=-11)), "error: rank 1 .* SIGSEGV after .*", at=1)

    def test_an_exit_in_the_test(self):
        world = World(Rank(), hangs(also=[(2, {"exit_code": 0})]))
        self.check(world, "error: rank 1 exited with status 0 before .*", at=2)

    def test_a_failure_comes_before_the_crash_that_follows_it(self):
        world = World(Rank([FAILS]), hangs(also=[(2, {"exit_code": 1})]))
        self.check(world, "failure: rank 0: 1 != 2\nerror: rank 1 exited .*", at=2)

    def test_a_report_that_is_not_whole(self):
        world = World(Rank(), Rank(lost_events=1))
        self.check(world, "error: Part of the report of rank 1 did not arrive.", at=1)

    def test_the_others_have_three_seconds_after_a_failure(self):
        world = World(hangs(), Rank([FAILS]))
        self.check(world, "failure: rank 1: 1 != 2", at=4, signals=["kill pid 0"])
        world = World(Rank([RAISES], fails=3.5, done=3.5), Rank([FAILS]))
        self.check(world, "failure: rank 1: 1 != 2\nerror: rank 0: 'x'", at=3.5)

    def test_and_after_a_death_before_the_start(self):
        world = World(hangs(ready=NEVER), hangs(ready=NEVER, also=[(1, {"exit_code": 1})]))
        self.check(world, "error: rank 1 exited .*", at=4, signals=["kill pid 0"])

    def test_a_failure_is_not_also_a_timeout_or_a_deadlock(self):
        world = World(hangs(waits_in="all_reduce"), hangs(FAILS, fails=0.1), seconds=1)
        self.check(world, "failure: rank 1: 1 != 2", at=3.1, signals=["kill pid 0", "kill pid 1"])
        world = World(hangs(waits_in="all_reduce"), hangs(FAILS, fails=0.1, waits_in="barrier"))
        self.check(world, "failure: rank 1: 1 != 2", at=3.1, signals=["kill pid 0", "kill pid 1"])

    def test_one_process_may_clean_up_at_leisure(self):
        self.check(World(Rank([FAILS], done=9)), "failure: rank 0: 1 != 2", at=9)

    def test_a_late_failure_is_heard_after_anything_less(self):
        for first in (SKIPS, FAILS_AS_MARKED, CALLS_XFAIL, FAILS_IN_A_SUBTEST, ECHO):
            world = World(Rank([RAISES], fails=9, done=9), Rank([first]))
            self.check(world, "(.*\n)?error: rank 0: 'x'", at=9)


class TestReleases(Check):
    def test_when_a_rank_that_has_finished_leaves(self):
        for name, event, earliest, latest in [
            ("a failure", FAILS, 1, 1.01),
            ("an error", RAISES, 1, 1.01),
            ("a subtest's failure", FAILS_IN_A_SUBTEST, 1, 1.01),
            ("an expected failure", CALLS_XFAIL, 1, 1.01),
            ("a skip, once its last collective has had time", SKIPS, 1.4, 1.7),
            ("a subtest's skip, like a pass", SKIPS_A_SUBTEST, 3, 3.01),
        ]:
            with self.subTest(name):
                (at,) = World(Rank(done=3), Rank([event])).times("release", 1)
                self.assertTrue(earliest <= at <= latest, at)

    def test_a_skip_stays_for_three_snapshots_after_its_end(self):
        last = (1.1 - 1e-9, {"progress": progress(finished=True)})
        world = World(Rank(done=3), Rank([SKIPS], done=1.1, also=[last]))
        self.assertEqual(len([at for at in world.times("probe", 1) if at > 1.1]), 3)

    def test_not_before_its_cleanups(self):
        (at,) = World(Rank(done=3), Rank([FAILS], done=2)).times("release", 1)
        self.assertEqual(round(at), 2)

    def test_not_before_its_peers_have_joined(self):
        (at,) = World(Rank(ready=5, done=7), Rank([CALLS_XFAIL])).times("release", 1)
        self.assertEqual(round(at), 5)

    def test_a_peer_that_never_joined_does_not_hold_it(self):
        for peer in (Rank([SKIPS], ready=NEVER), hangs(ready=NEVER, also=[(1, {"exit_code": 1})])):
            (at,) = World(Rank(done=3), Rank([CALLS_XFAIL]), peer).times("release", 1)
            self.assertEqual(round(at), 1)


class TestDeadlines(Check):
    def test_a_timeout_asks_for_stacks(self):
        self.check(
            World(Rank(), hangs(), seconds=7.1),
            "failure: .* its timeout of 7.1 s.\nrank 1: still running\nrank 0: had finished",
            at=7.1,
            within=0.01,
            signals=["abort pid 0", "abort pid 1"],
        )

    def test_starting_is_not_on_the_tests_time(self):
        self.check(World(Rank(ready=15, done=30), Rank(done=16)), "", at=30)

    def test_starting_has_a_limit_of_its_own(self):
        self.check(
            World(hangs(ready=NEVER)),
            "failure: .* longer to start than the limit of 300 s.\n.*",
            at=300,
            signals=["abort pid 0"],
        )

    def test_a_rank_that_does_not_exit(self):
        self.check(
            World(Rank(), Rank(status=None)),
            "failure: The ranks had not exited 30 s after the test.\n.*",
            at=31,
            signals=["abort pid 1"],
        )

    def test_a_rank_that_cannot_be_killed_does_not_hang_the_run(self):
        world = World(hangs(is_killable=False), seconds=2)
        signals = ["abort pid 0", "kill pid 0"]
        self.check(world, "failure: .* timeout .*\n.*", at=2 + 5 + 30, within=0.6, signals=signals)
        self.assertIs(world.all_gone, False)

    def test_the_clock_stands_still_at_a_prompt(self):
        prompts = [(1, {"prompt": "(Pdb) "}), (2, {"resumed": True})]
        world = World(Rank(done=110, also=prompts))
        self.check(world, "", at=110)
        self.assertIn({"typed": "continue"}, [order for *_, order in world.orders])
        world = World(hangs(also=prompts))
        self.check(world, "failure: .* timeout .*\n.*", at=120, signals=["abort pid 0"])


class TestProbes(Check):
    KILLED = ("kill pid 0", "kill pid 1")

    def test_a_deadlock_takes_about_a_second(self):
        world = World(hangs(waits_in="all_reduce"), hangs(waits_in="broadcast"))
        self.check(world, "(?s:failure: Deadlock: .*)", at=0.75, signals=self.KILLED)

    def test_a_supervisor_that_lacks_some_records_proves_nothing(self):
        world = World(hangs(waits_in="all_reduce"), hangs(waits_in="broadcast"), has_all=False)
        self.assertEqual(world.logs[0].halt[0], "timeout")

    def test_no_rank_is_asked_while_one_is_at_a_prompt(self):
        prompts = [(0.2, {"prompt": "a"}), (105, {"resumed": True})]
        world = World(Rank(done=106, also=prompts), Rank(done=106))
        self.assertGreater(min(world.times("probe", 1)), 105)

    def test_a_rank_that_exits_gives_up_the_terminal(self):
        first = hangs(also=[(0.1, {"prompt": "a"}), (101, {"exit_code": 1})])
        second = Rank(done=202, also=[(0.2, {"prompt": "b"}), (202, {"resumed": True})])
        self.assertEqual(
            [c.args[0] for c in World(first, second).relay.converse.mock_calls], [*"ab"]
        )

    def test_only_the_first_failure_that_is_no_echo_gets_a_post_mortem(self):
        asks = [(0.1, ECHO), (0.2, FAILS), (0.3, RAISES)]
        said = [*((at, {"post_mortem": event}) for at, event in asks), (0.4, {"has_quit": True})]
        with mock.patch.object(supervisor, "post_mortem", PostMortem()) as post_mortem:
            world = World(Rank(also=said))
        answers = [order["typed"] for *_, order in world.orders if "typed" in order]
        self.assertEqual(answers, ["refused", "granted", "refused"])
        self.assertTrue(post_mortem.has_quit)

    def test_waiting_for_a_rank_that_skipped_is_a_skip(self):
        world = World(hangs(waits_in="all_reduce"), Rank([SKIPS]))
        self.check(world, "skip: not here", at=1, within=0.5, signals=self.KILLED)

    def test_a_rank_that_moves_is_not_stuck(self):
        moving = Rank(waits_in="all_reduce", is_moving=True, done=5)
        self.check(World(moving, Rank()), "(?s:failure: Unmatched: .*)", at=5)

    def test_a_rank_is_not_asked_again_before_it_answers_or_after_it_left(self):
        world = World(Rank(done=3, answers=False), Rank([CALLS_XFAIL]))
        self.assertEqual(len(world.times("probe", 0)), 1)
        self.assertLess(max(world.times("probe", 1)), 1.001)

    def test_output_and_warnings_are_passed_on_as_they_come(self):
        world = World(Rank(also=[(0.5, {"warning": "old"})]))
        world.relay.warn.assert_called_once_with("old")
        self.assertGreater(world.relay.forward.call_count, 3)

    def test_a_rank_keeps_the_terminal_until_it_resumes(self):
        first = [(0.1, {"prompt": "a"}), (0.3, {"prompt": "b"}), (150, {"resumed": True})]
        second = [(0.2, {"prompt": "c"}), (250, {"resumed": True})]
        world = World(Rank(done=301, also=first), Rank(done=301, also=second))
        self.assertEqual([call.args[0] for call in world.relay.converse.mock_calls], [*"abc"])

    def test_output_comes_before_a_prompt(self):
        world = World(Rank(also=[(0.1, {"prompt": "(Pdb) "}), (1, {"resumed": True})]))
        self.assertEqual(world.relay.mock_calls[:2], [("forward", ()), ("converse", ("(Pdb) ",))])


class TestOtherMachines(Check):
    RUNS = RankLog(1, ready=True)

    def test_a_rank_waits_for_one_elsewhere(self):
        def elsewhere(now):
            return None if now < 0.5 else self.RUNS if now < 2.05 else ended(1)

        world = World(Rank(), elsewhere=elsewhere)
        self.check(world, "", at=2.05, within=0.02)
        self.assertEqual(world.posts[-1][1].exit_code, 0)

    def test_one_supervisor_gives_up_when_another_has(self):
        gave_up = RankLog(1, ready=True, halt=("deadlock", "Stuck."))
        world = World(hangs(), elsewhere=lambda now: self.RUNS if now < 1 else gave_up)
        self.check(world, "failure: Stuck.", at=1, signals=["kill pid 0"])

    def test_it_says_at_once_that_it_has_given_up(self):
        world = World(Rank(done=0, status=0, also=[(0, {"exit_code": 0})]), elsewhere=self.runs)
        self.assertEqual(world.posts[-1][1].halt[0], "timeout")

    def test_a_prompt_stops_every_machines_clock(self):
        world = World(
            Rank(done=102, also=[(1, {"prompt": ""}), (2, {"resumed": True})]),
            elsewhere=lambda now: ended(1),
        )
        self.assertEqual([round(at) for at, log in world.posts if log.at_prompt], [1])

        def elsewhere(now):
            return RankLog(1, ready=True, at_prompt=1 < now < 4)

        world = World(hangs(), seconds=2, elsewhere=elsewhere)
        self.check(world, "failure: .* timeout .*\n.*", at=4.9, signals=["abort pid 0"])

    def runs(self, now):
        return self.RUNS
