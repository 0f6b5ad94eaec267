"""What is proved from records and progress, beyond the waits that generated programs have."""

import linecache
import unittest

from test._ranks.scripted import FAILS_AS_MARKED, SKIPS, SKIPS_A_SUBTEST, Script, progress
from torchtestkit._ranks.diagnosis import deadlock
from torchtestkit._ranks.diagnosis.rank_log import RankLog

AT_ONCE, LATER, MUCH_LATER = deadlock.STEADY, 11, 1000


class Ranks(Script):
    """Each rank is running, until it is said to wait or to have finished."""

    def __init__(self, size=2):
        super().__init__(size)
        self.logs = [RankLog(rank) for rank in range(size)]
        self.busy = set()

    def stands(self, rank, wait=None, events=(), **fields):
        self.logs[rank].progress = progress(self.ledger.calls_of(rank), wait, **fields)
        self.logs[rank].events = [(0.0, event) for event in events]
        self.logs[rank].done = fields.get("finished", False)
        return self

    def waits(self, rank, *call, doing=None, **fields):
        return self.stands(rank, self.call(rank, *call, **fields), **doing or {})

    def starts(self, rank, *call, doing=None, **fields):
        self.call(rank, *call, **fields)
        return self.stands(rank, **doing or {})

    def reports(self, rank, **fields):
        self.logs[rank].progress |= fields
        return self

    def waits_for_calls(self, rank, *numbers):
        return self.reports(rank, wait={"calls": numbers, "timeout": None})

    def is_at(self, rank, source):
        linecache.cache[source] = (len(source), None, [source], source)
        return self.reports(rank, innermost=[source, 1, 0])

    def finished(self, rank, **fields):
        return self.stands(rank, finished=True, **fields)

    def spins(self, *ranks):
        self.busy.update(ranks)
        return self

    def exited(self, rank):
        self.logs[rank].exit_code = 0
        return self

    def says(self, *line):
        self.say(*line)
        return self

    def after(self, probes, seconds=300):
        for log in self.logs:
            log.steady = probes if log.progress else 0
            log.idle = 1 if log.rank in self.busy else log.steady
        return deadlock.find(self.logs, self.ledger, seconds)

    def proved(self):
        return next((when for when in (AT_ONCE, LATER, MUCH_LATER) if self.after(when)), None)


IN_CPP, READING, THREADS = {"inside": "c10d"}, {"inside": "torch"}, {"alone": False}
WORLD_OF_TWO = {"members": (0, 1), "world_size": 2}
WORLD_OF_THREE = {"members": (0, 1, 2), "world_size": 3}


def crossed(size=2, **second):
    return Ranks(size).waits(0, "recv", 1).waits(1, "recv", 0, **second)


def on_device(ranks, rank, *call, **fields):
    number = ranks.call(rank, *call, on_device=True, **fields)
    return ranks.says(rank, "awaited", number).stands(rank, **READING).spins(rank)


class Proofs(unittest.TestCase):
    def check(self, when, cases):
        for name, ranks in cases.items():
            with self.subTest(name):
                self.assertEqual(ranks.proved(), when)


class TestProofs(Proofs):
    def test_knots(self):
        inside = Ranks().finished(1)
        inside.stands(0, inside.begin(0, "new_group"))
        self.assertIsNone(crossed().after(AT_ONCE - 1))
        cases = {
            "while a third rank runs": crossed(3),
            "other collectives": Ranks(3).waits(0, "barrier").starts(1, "all_reduce"),
            "a finished peer, despite threads": Ranks().waits(0, doing=THREADS).finished(1),
            "a peer has exited, with its threads": Ranks()
            .waits(0)
            .finished(1, **THREADS)
            .exited(1),
            "one of two peers has finished": Ranks(3).waits(0).finished(1),
            "any source, and all have finished": Ranks(3).waits(0, "recv").finished(1).finished(2),
            "inside the call itself": inside,
            "any source, despite threads": Ranks().waits(0, "recv", doing=THREADS).finished(1),
            "the only peer of a broadcast has finished": Ranks()
            .waits(0, "broadcast", 1)
            .finished(1),
            "one peer has called, and one never will": Ranks(3).waits(0).starts(1).finished(2),
            "the peer had joined a smaller world": Ranks(3)
            .starts(0, **WORLD_OF_TWO)
            .starts(1, **WORLD_OF_TWO)
            .waits(0, **WORLD_OF_TWO)
            .finished(1),
        }
        self.check(AT_ONCE, cases)

    def test_standstills(self):
        dropped = Ranks().starts(0, "send", 1).says(0, "dropped", 1).finished(0)
        cases = {
            "a backward pass and a receive": Ranks().starts(0, doing=IN_CPP).waits(1, "recv", 0),
            "C++ and a finished peer": Ranks().starts(0, doing=IN_CPP | THREADS).finished(1),
            "two streams": on_device(on_device(Ranks(), 0, "send", 1), 1, "send", 0),
            "a device and a finished peer": Ranks()
            .starts(0, on_device=True, doing=READING)
            .finished(1),
            "other roots": Ranks().waits(0, "broadcast", 0).waits(1, "broadcast", 1),
            "other sizes": Ranks().waits(0).waits(1, gives=8, takes=8),
            "other sizes, despite threads": Ranks().waits(0, doing=THREADS).waits(1, takes=8),
            "a send whose work is gone": dropped.waits(1, "recv", 0),
            "after a call that was not seen": crossed().says(0, "unseen", "did something"),
            "a smaller world": Ranks(3).waits(0, **WORLD_OF_TWO).finished(1).finished(2),
        }
        self.check(LATER, cases)

    def test_a_standstill_takes_two_seconds(self):
        ranks, probes = Ranks().waits(0).waits(1, takes=8), round(2 / deadlock.PROBE)
        self.assertIsNone(ranks.after(probes - 1))
        self.assertIsNotNone(ranks.after(probes))

    def test_big_tensors_get_time_to_travel(self):
        ranks = Ranks().starts(0, size=10**9, doing=IN_CPP).waits(1, "recv", 0)
        self.assertEqual(ranks.proved(), MUCH_LATER)

    def test_ranks_that_may_yet_go_on(self):
        moved_on = crossed()
        moved_on.call(1, "send", 0, tag=9)
        busy = {"on_device": True, "doing": READING}
        cases = {
            "the peer runs": Ranks().waits(0),
            "the peer had issued it": Ranks().waits(0).starts(1).finished(1),
            "a thread may send": crossed(doing=THREADS),
            "a thread outlives the test": Ranks().waits(0).finished(1, **THREADS),
            "it has moved on since it spoke": moved_on,
            "any source, and one runs": Ranks(3).waits(0, "recv").finished(1),
            "it started a call, and runs": Ranks().starts(0).finished(1),
            "a backward pass is at work": Ranks().starts(0, doing=IN_CPP).spins(0).finished(1),
            "C++ reads a file": Ranks()
            .starts(0, doing=IN_CPP | {"waits_for_the_system": True})
            .finished(1),
            "C++ waits, and a third rank runs": Ranks(3)
            .starts(0, doing=IN_CPP)
            .waits(1, "recv", 0),
            "devices are busy": Ranks().starts(0, "recv", 1, **busy).starts(1, "recv", 0, **busy),
            "a root may serve one peer first": Ranks(3)
            .starts(0, "broadcast", 0)
            .waits(1, "broadcast", 0)
            .waits(2, "recv", 1),
            "another rank may join a smaller world": Ranks(3).waits(0, **WORLD_OF_TWO).finished(1),
            "one peer has joined a smaller world, and one has not": Ranks(4)
            .starts(0, **WORLD_OF_THREE)
            .starts(1, **WORLD_OF_THREE)
            .waits(0, **WORLD_OF_THREE)
            .finished(1),
            "the peer's last call is not read yet": Ranks()
            .waits(0)
            .finished(1)
            .reports(1, calls=1),
            "a call that was not seen may put the ranks in step": Ranks(3)
            .waits(0, "barrier")
            .starts(1, "all_reduce")
            .says(1, "unseen", "did something"),
            "it has finished, and tears down": Ranks().starts(0).finished(0, **IN_CPP).finished(1),
            "C++ waits for no group": Ranks().starts(0, "new_group", doing=IN_CPP).finished(1),
            "a call has raised in the group": Ranks()
            .starts(0)
            .says(0, "raised", 1)
            .waits(0, "recv", 1)
            .waits(1, "recv", 0),
        }
        self.check(None, cases)

    def test_a_refused_call_does_not_count(self):
        ranks = Ranks()
        ranks.say(0, "raised", ranks.begin(0, "barrier"))
        self.assertIsNone(ranks.waits(0).waits(1).proved())
        self.assertEqual(ranks.waits(0).finished(1).proved(), AT_ONCE)

    def test_a_wait_that_is_shorter_than_the_tests_ends_by_itself(self):
        for timeout, seconds, stuck in [
            (299, 300, False),
            (300, 300, True),
            (599, 7200, False),
            (600, 7200, True),  # nccl's default, which nobody means to wait out.
        ]:
            for fields in (
                {"timeout": timeout},
                {"doing": {"timeout": timeout}},
                {"doing": {"timeouts": {"0": timeout}}},
                {"timeout": timeout, "doing": {"timeouts": {"0": 1800}}},
            ):
                found = Ranks().waits(0, **fields).finished(1).after(MUCH_LATER, seconds)
                self.assertEqual(found is not None, stuck, (fields, seconds))


class TestSeveralCalls(Proofs):
    """Rank 0 has two receives open, and rank 1 has finished without sending."""

    def receiving(self, second_source, doing=None, **fields):
        ranks = Ranks(3).starts(0, "recv", 1).finished(1)
        return ranks.starts(0, "recv", second_source, doing=doing, **fields)

    def test_a_wait_for_both_ends_only_if_both_do(self):
        self.assertEqual(self.receiving(2).waits_for_calls(0, 1, 2).proved(), AT_ONCE)

    def test_one_short_timeout_ends_the_wait(self):
        self.assertIsNone(self.receiving(1, timeout=5).waits_for_calls(0, 1, 2).proved())

    def test_with_threads_about_each_call_must_be_doomed(self):
        unsure = IN_CPP | THREADS
        self.assertEqual(self.receiving(1, unsure).finished(2).proved(), LATER)
        self.assertIsNone(self.receiving(2, unsure).waits(2, "recv", 0).proved())
        self.assertIsNone(self.receiving(1, unsure, may_mismatch=True).finished(2).proved())


class TestWhereTheHostIs(Proofs):
    """Rank 0 has started a call, and rank 1 has finished without it."""

    def started(self, **fields):
        return Ranks().starts(0, **fields).finished(1)

    def test_lines_that_wait(self):
        cases = {
            "for a future": self.started().is_at(0, "future.wait()"),
            "for work that was not recorded": self.started().waits_for_calls(0),
            "for a value": self.started(on_device=True).is_at(0, "loss.item()"),
            "spinning in c10d": self.started(on_device=True, doing=IN_CPP).spins(0),
        }
        self.check(LATER, cases)

    def test_lines_that_do_not(self):
        cases = {
            "a sleep": self.started(doing=IN_CPP).is_at(0, "time.sleep(9)"),
            "plain Python": self.started(on_device=True).is_at(0, "total += 1"),
            "a value on the host": self.started().is_at(0, "loss.item()"),
        }
        self.check(None, cases)


class TestHeldStreams(Proofs):
    """Rank 0's stream waits for a message from rank 2, and holds back its send to rank 1."""

    def held(self):
        return on_device(Ranks(3), 0, "recv", 2).starts(0, "send", 1, on_device=True)

    def test_the_stream_may_yet_send_whatever_its_host_does(self):
        cases = {
            "the host has finished": self.held().finished(0).waits(1, "recv", 0),
            "the host is stuck": self.held().waits(0, "recv", 1).waits(1, "recv", 0),
        }
        self.check(None, cases)

    def test_the_host_may_wait_for_something_else(self):
        self.assertEqual(self.held().waits(0, "recv", 1).finished(1).proved(), AT_ONCE)

    def test_a_wait_for_a_held_call_is_one_for_the_stream(self):
        for numbers in ([2], [2, 3]):
            ranks = self.held().starts(0, "recv", 1).waits_for_calls(0, *numbers)
            self.assertEqual(ranks.finished(1).finished(2).proved(), LATER)

    def test_so_is_a_wait_in_cpp(self):
        ranks = self.held().starts(0, "send", 1, tag=5, doing=IN_CPP | THREADS)
        ranks.busy.clear()
        self.assertEqual(ranks.waits(1, "recv", 0).finished(2).proved(), LATER)


class TestExcuses(unittest.TestCase):
    def test_waiting_for_a_rank_that_left_with_a_reason(self):
        for event, excused in [(SKIPS, True), (FAILS_AS_MARKED, True), (SKIPS_A_SUBTEST, False)]:
            found = Ranks().waits(0).finished(1, events=[event]).after(AT_ONCE)
            self.assertIs(found.excused, excused, event)

    def test_waiting_for_one_that_waits_for_it(self):
        ranks = Ranks(3).waits(0, "recv", 1).waits(1, "recv", 2).finished(2, events=[SKIPS])
        self.assertTrue(ranks.after(AT_ONCE).excused)

    def test_a_rank_that_skipped_and_waits_in_its_tear_down(self):
        ranks = Ranks().waits(0).waits(1, "barrier", doing={"events": [SKIPS]})
        self.assertTrue(ranks.after(AT_ONCE).excused)

    def test_a_skip_does_not_excuse_a_deadlock_among_the_others(self):
        self.assertFalse(crossed(3).finished(2, events=[SKIPS]).after(AT_ONCE).excused)

    def test_nothing_is_excused_while_a_rank_may_yet_fail(self):
        self.assertIsNone(Ranks(3).waits(0).finished(1, events=[SKIPS]).proved())


class TestText(unittest.TestCase):
    def test_a_disagreement(self):
        three = {"members": range(3)}
        ranks = Ranks(4).waits(0, **three).waits(1, "broadcast", 2, **three).waits(2, **three)
        self.assertEqual(
            ranks.after(AT_ONCE).text,
            "Deadlock: the ranks disagree about collective 1.\n"
            "  ranks 0, 2  all_reduce [4] float32 among ranks 0-2             test_x.py:7\n"
            "  rank 1      broadcast [4] float32 from rank 2 among ranks 0-2  test_x.py:7\n"
            "  rank 3      running",
        )

    def test_a_wrong_tag(self):
        ranks = Ranks().starts(0, "send", 1, tag=3).starts(0, "recv", 1).finished(0)
        self.assertEqual(
            ranks.starts(1, "send", 0).waits(1, "recv", 0).after(AT_ONCE).text,
            "Deadlock: rank 0 finished without a call that others wait for.\n"
            "  rank 0  finished after recv [4] float32 from rank 1   test_x.py:7\n"
            "  rank 0  unmatched: send [4] float32 to rank 1, tag 3  test_x.py:7\n"
            "  rank 1  recv [4] float32 from rank 0                  test_x.py:7",
        )

    def test_a_cycle_leaves_out_those_that_only_wait_for_it(self):
        ranks = Ranks(4).waits(0, "recv", 2).waits(1, "recv", 3).waits(2, "send", 1)
        text = ranks.waits(3, "send", 2).after(AT_ONCE).text
        self.assertIn("the ranks wait for each other: rank 2 -> 1 -> 3 -> 2.\n", text)

    def test_of_several_cycles_that_of_the_lowest_ranks(self):
        ranks = Ranks(3).waits(0).waits(1, "recv", 0).waits(2, "recv", 0)
        self.assertIn("each other: rank 0 -> 1 -> 0.\n", ranks.after(AT_ONCE).text)

    def test_a_rank_that_waits_for_itself(self):
        self.assertIn("rank 0 -> 0.\n", Ranks().waits(0, "recv", 0).after(AT_ONCE).text)

    def test_only_the_finished_ranks_that_are_waited_for(self):
        ranks = Ranks(3).waits(0, "recv", 1).finished(1).finished(2)
        self.assertIn("Deadlock: rank 1 finished without", ranks.after(AT_ONCE).text)

    def test_a_send_whose_work_is_gone(self):
        ranks = Ranks().starts(0, "send", 1).says(0, "dropped", 1).finished(0).waits(1, "recv", 0)
        self.assertRegex(
            ranks.after(LATER).text, "^Deadlock: rank 0 let go of the work of its send"
        )


class TestOvertaking(unittest.TestCase):
    """A receive from any source may take the message of an earlier one that names its source."""

    def waiting_for(self, number, named=1, sent=1, taker=0, tag=0):
        ranks = Ranks(3)
        for _ in range(sent):
            ranks.call(0, "send", 2)
        for _ in range(named):
            ranks.call(2, "recv", 0)
        ranks.say(2, "source", ranks.call(2, "recv", tag=tag), taker)
        return ranks.stands(2, number).finished(0)

    def test_the_earlier_receive_then_lacks_a_message(self):
        self.assertEqual(self.waiting_for(1).proved(), AT_ONCE)
        self.assertIsNone(self.waiting_for(1, sent=2).proved())

    def test_only_the_latest_of_several_goes_short(self):
        self.assertIsNone(self.waiting_for(1, named=2, sent=2).proved())
        self.assertEqual(self.waiting_for(2, named=2, sent=2).proved(), AT_ONCE)

    def test_other_senders_and_tags_are_no_rivals(self):
        self.assertIsNone(self.waiting_for(1, taker=1).finished(1).proved())
        self.assertIsNone(self.waiting_for(1, tag=7).proved())
        ranks = self.waiting_for(1)
        for sender, tag in ((1, 0), (0, 7)):
            ranks.call(sender, "send", 2, tag=tag)
            ranks.call(2, "recv", sender, tag=tag)
        ranks.call(2, "recv", 0)  # This one has no message to lose.
        self.assertEqual(ranks.stands(2, 1).finished(0).proved(), AT_ONCE)

    def test_nothing_is_proved_while_a_message_may_be_on_its_way(self):
        ranks = self.waiting_for(1)
        ranks.call(2, "recv")
        ranks.call(0, "send", 2)
        self.assertIsNone(ranks.stands(2, 1).finished(0).finished(1).proved())
