"""A deadlock is reported only where it is proved: a slow rank must never be taken for one."""

import unittest
from functools import partial

from test._ranks.scripted import FAILS_AS_MARKED, SKIPS, SKIPS_A_SUBTEST, collective, progress
from torchtestkit._ranks.diagnosis.deadlock import find
from torchtestkit._ranks.diagnosis.rank_log import RankLog

REDUCE, BROADCAST = collective("all_reduce"), collective("broadcast")
of_three = partial(collective, members=(0, 1, 2))
IN_A, IN_B = collective(group="a"), collective(group="b")
NO_WORD = RankLog(0)


def rank(*pending, steady=3, events=(), **fields):
    taken = progress(*pending, **fields)
    events = [(0.0, event) for event in events]
    return RankLog(0, events, done=taken["finished"], progress=taken, steady=steady)


finished = partial(rank, finished=True)


def search(*logs, seconds=300):
    return find([RankLog(**vars(log) | {"rank": n}) for n, log in enumerate(logs)], seconds)


class TestProof(unittest.TestCase):
    def test_ranks_that_are_stuck(self):
        second = collective("broadcast", 2)
        for name, logs in {
            "different collectives": [rank(REDUCE), rank(BROADCAST)],
            "one of them not waited for": [rank(REDUCE), rank(BROADCAST, second, waiting="no")],
            "while a third runs": [rank(of_three()), rank(of_three("barrier")), NO_WORD],
            "a peer returned early": [rank(REDUCE), finished()],
            "one of two peers did": [rank(of_three()), finished(issued={"world": 1}), finished()],
            "it never made the group": [rank(collective("new_group", 0, "a")), finished()],
            "it stopped late in a long run": [
                rank(collective(number=2)),
                finished(issued={"world": 1}, forgotten=True),
            ],
            "each in another group": [rank(IN_A), rank(IN_B)],
            "the same, and a third has finished": [rank(IN_A), rank(IN_B), finished()],
            "for the last of several": [rank(REDUCE, second), finished(issued={"world": 1})],
            "for any of several, all impossible": [
                rank(REDUCE, second, waiting="some"),
                finished(),
            ],
        }.items():
            with self.subTest(name):
                self.assertIs(search(*logs).excused, False)

    def test_ranks_that_may_yet_go_on(self):
        second, short = collective("broadcast", 2), collective(timeout=5)
        for name, logs in {
            "no progress reports": [NO_WORD, NO_WORD],
            "all have finished": [finished(), finished()],
            "they left collectives behind": [finished(REDUCE), finished(BROADCAST)],
            "a peer is late": [rank(REDUCE), rank()],
            "a peer is silent": [rank(REDUCE), NO_WORD],
            "a peer is in torch, with nothing pending": [rank(REDUCE), rank(waiting="some")],
            "both are in one slow collective": [rank(REDUCE), rank(REDUCE)],
            "a peer is one collective ahead": [rank(REDUCE), rank(second)],
            "a peer works in another group": [
                rank(REDUCE),
                rank(collective("barrier", group="a"), waiting="no"),
            ],
            "a peer did its part and finished": [rank(REDUCE), finished(issued={"world": 1})],
            "the one that finished is no member": [rank(REDUCE), rank(), finished()],
            "its threads may yet issue it": [rank(REDUCE), finished(has_workers=True)],
            "the rank is passing through": [rank(REDUCE, steady=2), finished()],
            "it does not wait": [rank(REDUCE, waiting="no"), finished()],
            "it may wait for one that can end": [
                rank(REDUCE, second, waiting="some"),
                finished(issued={"world": 1}),
            ],
            "or for one that times out": [rank(short, second, waiting="some"), finished()],
            "two groups, and a third rank runs": [rank(IN_A), rank(IN_B), rank()],
            "two groups, and a rank has threads": [rank(IN_A), rank(IN_B, alone=False)],
            "two groups, and a rank may not wait": [rank(IN_A), rank(IN_B, waiting="some")],
            "it waits for one that can go on": [
                rank(IN_A),
                rank(collective(group="b", members=(1, 2))),
                finished(issued={"b": 1}),
            ],
        }.items():
            with self.subTest(name):
                self.assertIsNone(search(*logs))

    def test_a_collective_that_the_recorder_has_forgotten_may_have_been_issued(self):
        root = rank(of_three("gather"))
        for issued in ({}, {"world": 0}):  # A group that still exists counts as made.
            peer = finished(forgotten=True)
            peer.progress["issued"] = {"busy": 2500} | issued
            self.assertIsNone(search(root, peer, rank()), issued)

    def test_a_wait_that_is_shorter_than_the_tests_ends_by_itself(self):
        for timeout, seconds, stuck in [
            (299, 300, False),
            (300, 300, True),
            (1799, 7200, False),
            (1800, 7200, True),  # torch's default, which nobody means to wait out.
        ]:
            found = search(rank(collective(timeout=timeout)), finished(), seconds=seconds)
            self.assertEqual(found is not None, stuck, (timeout, seconds))


class TestExcuses(unittest.TestCase):
    def test_waiting_for_a_rank_that_left_with_a_reason(self):
        for event, excused in [(SKIPS, True), (FAILS_AS_MARKED, True), (SKIPS_A_SUBTEST, False)]:
            self.assertIs(search(rank(REDUCE), finished(events=[event])).excused, excused, event)

    def test_waiting_for_one_that_waits_for_it(self):
        behind = rank(collective(group="b", members=(1, 2)))
        self.assertTrue(search(rank(IN_A), behind, finished(events=[SKIPS])).excused)

    def test_a_rank_that_skipped_and_waits_in_its_tear_down(self):
        self.assertTrue(search(rank(REDUCE), rank(collective("barrier"), events=[SKIPS])).excused)

    def test_one_of_several_waits_is_for_it(self):
        both = rank(IN_A, of_three(), waiting="some")
        self.assertTrue(search(both, finished(), finished(events=[SKIPS])).excused)

    def test_a_skip_does_not_excuse_a_deadlock_among_the_others(self):
        found = search(rank(IN_A), rank(collective("barrier", group="a")), finished(events=[SKIPS]))
        self.assertFalse(found.excused)

    def test_nothing_is_excused_while_a_rank_may_yet_fail(self):
        self.assertIsNone(search(rank(of_three()), finished(events=[SKIPS]), rank()))


class TestText(unittest.TestCase):
    def test_a_disagreement(self):
        first, other = of_three(number=2), of_three("broadcast", 2)
        found = search(rank(of_three(), first), rank(other), rank(first), NO_WORD)
        self.assertEqual(
            found.text,
            "Deadlock: the ranks disagree about collective 2.\n"
            "  ranks 0, 2  all_reduce [4] among ranks 0-2  test_x.py:7  step()\n"
            "  rank 1      broadcast [4] among ranks 0-2   test_x.py:7  step()\n"
            "  rank 3      running",
        )

    def test_the_first_disagreement_is_named(self):
        ours = rank(REDUCE, collective(number=2), waiting="some")
        theirs = rank(BROADCAST, collective("broadcast", 2), waiting="no")
        self.assertIn("about collective 1.", search(ours, theirs).text)

    def test_an_early_return(self):
        everyones = partial(collective, members=range(4))
        waits = rank(everyones(), everyones("barrier", 2), waiting="some")
        found = search(waits, finished(), rank(everyones(), waiting="no"), rank(waiting="some"))
        self.assertEqual(
            found.text,
            "Deadlock: rank 1 finished without a collective that others wait for.\n"
            "  rank 0     all_reduce [4]  test_x.py:7  step()\n"
            "  rank 1     finished\n"
            "  ranks 2-3  running         test_x.py:7  step()",
        )

    def test_a_cycle(self):
        self.assertIn("wait for each other in different", search(rank(IN_A), rank(IN_B)).text)
