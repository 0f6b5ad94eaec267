"""How the ledger matches calls up where their order is in doubt, or a stream holds them back."""

import unittest
from unittest import mock

from test._ranks.scripted import Script
from torchtestkit._ranks.diagnosis import ledger


class Matching(unittest.TestCase):
    def setUp(self):
        self.script = Script(3)
        self.ledger, self.call, self.say = self.script.ledger, self.script.call, self.script.say

    def unmatched(self):
        return [(entry.rank, entry.signature.name) for entry in self.ledger.unmatched()]

    def mismatched_ranks(self):
        return [[entry.rank for entry in found.entries] for found in self.ledger.mismatches]


class TestCollectives(Matching):
    def test_calls_that_never_returned_count_in_their_order(self):
        self.script.begin(0, "barrier", on_device=True)
        self.script.begin(0)
        for rank in (1, 2):
            self.call(rank, "barrier")
            self.call(rank)
        self.ledger.take_begun(0)
        self.assertEqual(self.ledger.open, [{}, {}, {}])

    def test_making_the_group_takes_no_turn(self):
        self.call(0, "new_group")
        for rank in (0, 1, 2) * 2:
            self.call(rank)
        self.assertEqual(self.unmatched(), [(0, "new_group")])
        self.assertEqual([entry.turn for entry in self.ledger.recent[0]], [0, 1, 2])

    def test_a_collective_has_one_mismatch_with_all_its_calls(self):
        for odd in range(3):
            for rank in range(3):
                self.call(rank, dtype="int32" if rank == odd else "float32")
        self.assertEqual(self.mismatched_ranks(), [[0, 1, 2]] * 3)
        self.assertEqual(self.unmatched(), [])

    def test_a_mismatch_that_is_meant_is_kept_only_if_it_can_never_end(self):
        for fields, kept in [({"dtype": "int32"}, 0), ({"peer": 1}, 1), ({"name": "barrier"}, 1)]:
            script = Script()
            script.call(0, may_mismatch=True)
            script.call(1, **fields)
            self.assertEqual(len(script.ledger.mismatches), kept, fields)

    def test_an_open_call_is_found_however_old(self):
        for tag in range(100):
            self.call(0, "send", 1, tag=tag)
        self.assertEqual(self.ledger.find(0, 1).signature.tag, 0)

    def test_only_a_call_that_raised_is_marked_so(self):
        self.call(0)
        self.say(0, "raised", self.call(0))
        self.assertEqual([entry.has_raised for entry in self.ledger.recent[0]], [False, True])


class TestMessages(Matching):
    def test_at_the_end_a_receive_from_any_source_gets_what_is_left_and_is_not_compared(self):
        self.call(0, "recv")
        self.call(0, "recv", 1)
        self.call(1, "send", 0)
        self.call(2, "send", 0, gives=6)
        self.ledger.close()
        self.assertEqual(self.ledger.open, [{}, {}, {}])

    def test_receives_that_may_have_swapped_their_messages_are_not_compared(self):
        self.call(0, "recv", 1, takes=8)
        self.say(0, "source", self.call(0, "recv"), 1)
        self.call(1, "send", 0)
        self.call(1, "send", 0, gives=8)
        self.assertEqual(self.ledger.open, [{}, {}, {}])

    def test_news_of_a_source_that_was_named_changes_nothing(self):
        self.say(0, "source", self.call(0, "recv", 1), 1)
        self.call(1, "send", 0, gives=8)
        self.call(2, "send", 0)
        self.say(0, "source", self.call(0, "recv", 2), 2)
        self.assertEqual(self.mismatched_ranks(), [[1, 0]])

    def test_only_a_matched_receive_that_names_its_source_can_be_overtaken(self):
        def overtaker(rank, number):
            return self.ledger.overtaker_of(self.ledger.find(rank, number))

        self.call(0, "send", 2)
        self.say(2, "source", self.call(2, "recv"), 0)
        self.call(2, "recv")
        self.assertIsNone(overtaker(2, 1))

        self.call(0, "send", 1)
        matched, unmatched = self.call(1, "recv", 0), self.call(1, "recv", 0)
        self.assertIsNone(overtaker(1, matched))
        for source in (0, 1):
            self.say(1, "source", self.call(1, "recv"), source)
        self.assertEqual(overtaker(1, matched).number, 3)
        self.assertIsNone(overtaker(1, unmatched))
        self.assertIsNone(overtaker(0, 2))


class TestStreams(Matching):
    def setUp(self):
        super().setUp()
        self.say(1, "awaited", self.call(1, "recv", 2, on_device=True))
        self.call(1, "send", 0, on_device=True)

    def test_a_call_on_the_host_is_not_held(self):
        self.call(1, "barrier")
        self.assertEqual(self.unmatched(), [(1, "recv"), (1, "barrier")])

    def test_a_call_that_never_returned_frees_one_stream_and_so_the_next(self):
        self.say(0, "awaited", self.call(0, "recv", 1, on_device=True))
        self.script.begin(2, "send", 1)
        self.ledger.take_begun(2)
        self.assertEqual([self.ledger.holding(rank) for rank in (0, 1)], [None, None])

    def test_at_the_end_nothing_is_held(self):
        self.say(1, "awaited", 1)
        self.ledger.close()
        self.assertEqual(self.unmatched(), [(1, "recv"), (1, "send")])
        self.assertIsNone(self.ledger.holding(1))

    def test_a_stream_that_is_too_far_behind_has_got_past_its_wait(self):
        with mock.patch.object(ledger, "_MOST_HELD", 3):
            for is_held in (True, False):
                self.call(1, "send", 0, on_device=True)
                self.assertEqual(self.ledger.is_held(1, 2), is_held)
