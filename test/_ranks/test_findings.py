"""Which calls that disagree, or that nobody matches, fail a test whose ranks have all ended."""

import re
import unittest

from test._ranks.scripted import (
    ECHO,
    FAILS,
    FAILS_IN_A_SUBTEST,
    RAISES,
    SKIPS,
    SKIPS_A_SUBTEST,
    Script,
    ended,
    progress,
)
from torchtestkit._ranks.diagnosis import findings
from torchtestkit._ranks.diagnosis.merge import diagnose


def found(script, *events, **of_rank_1):
    """Returns the first line of each event and of each of its notes. Rank 0 has the `events`."""
    logs = [ended(rank, progress=progress(finished=True)) for rank in range(script.ledger.size)]
    logs[0].events = [(0.0, event) for event in events]
    vars(logs[1]).update(of_rank_1)
    errors = [event.error for event in diagnose(logs, script.ledger) if event.error]
    texts = [text for e in errors for text in (str(e), *getattr(e, "__notes__", ()))]
    return [text.strip().splitlines()[0] for text in texts]


def pair(ours, theirs, name="all_reduce"):
    script = Script()
    script.call(0, name, **ours)
    script.call(1, name, **theirs)
    return script


DTYPE = "Mismatch: the ranks disagree about the dtype of collective 1."
UNMATCHED = "Unmatched: rank 1 finished without matching 1 call."


class TestMismatches(unittest.TestCase):
    def test_what_must_agree(self):
        for about, ours, theirs in [
            ("dtype", {}, {"dtype": "int32"}),
            ("dtype", {"gives": 0, "takes": None}, {"takes": 0, "dtype": "int32"}),
            ("reduce op", {"reduce_op": "SUM"}, {"reduce_op": "MAX"}),
            ("root", {"peer": 0}, {"peer": 1}),
            ("number of elements", {}, {"gives": 5}),
            ("number of elements", {}, {"takes": 5}),
            ("number of elements", {"gives": [1, 2]}, {"takes": [3, 2]}),
        ]:
            text = f"Mismatch: the ranks disagree about the {about} of collective 1."
            self.assertEqual(found(pair(ours, theirs)), [text])

    def test_what_need_not(self):
        nothing = {"gives": 0, "takes": 0}
        for ours, theirs in [
            ({}, {"shapes": [[2, 2]]}),
            ({"gives": [1, 2], "takes": [1, 3]}, {"gives": [3, 0], "takes": [2, 0]}),
            ({}, {"takes": None}),
            ({}, {"reduce_op": "MAX"}),
            ({"reduce_op": "MAX"}, {}),
            ({"reduce_op": "MAX"}, {"reduce_op": "MAX"}),
            ({"gives": [4]}, {}),
            ({"may_mismatch": True}, {"peer": 1}),
            (nothing, nothing | {"dtype": "int32"}),
            ({"may_mismatch": True}, {"dtype": "int32"}),
        ]:
            self.assertEqual(found(pair(ours, theirs)), [], theirs)

    def test_a_receive_from_any_source_is_compared_with_its_sender(self):
        for source, count in ((1, 0), (2, 1)):
            script = Script(3)
            script.call(1, "send", 0)
            script.call(2, "send", 0, gives=8)
            script.say(0, "source", script.call(0, "recv"), source)
            script.say(0, "source", script.call(0, "recv", takes=8), 3 - source)
            self.assertEqual(len(found(script)), count)

    def test_a_call_that_raised_has_told_the_test(self):
        for events, expected in [
            ((), []),
            ([FAILS], ["rank 0: 1 != 2", DTYPE, "The other ranks:"]),
        ]:
            script = pair({}, {"dtype": "int32"})
            script.say(0, "raised", 1)
            self.assertEqual(found(script, *events), expected)

    def test_a_skip_does_not_hide_one_and_a_crash_comes_after_it(self):
        self.assertEqual(found(pair({}, {"dtype": "int32"}), SKIPS), [DTYPE])
        script = Script()
        script.call(0)
        script.begin(1, dtype="int32")
        first, second, _ = found(script, done=False, exit_code=1)
        self.assertEqual((first, second[:13]), (DTYPE, "rank 1 exited"))


class TestUnmatched(unittest.TestCase):
    def alone(self, name="all_reduce", **fields):
        (script := Script()).call(0, name, **fields)
        return script

    def test_a_call_that_nobody_matches(self):
        self.assertEqual(found(self.alone()), [UNMATCHED])
        self.assertEqual(found(self.alone("recv"), SKIPS_A_SUBTEST), [UNMATCHED])

    def test_what_explains_it(self):
        raised, unseen = self.alone(), self.alone()
        raised.say(0, "raised", 1)
        unseen.say(1, "unseen", "something")
        for script in (raised, unseen, self.alone(may_mismatch=True), self.alone("new_group")):
            self.assertEqual(found(script), [])
        self.assertEqual(found(self.alone(), SKIPS), [])
        for event in (FAILS, FAILS_IN_A_SUBTEST):
            self.assertNotIn(UNMATCHED, found(self.alone(), event))

    def test_a_peer_that_was_cut_short_might_have_matched_it(self):
        for fields in ({"halt": ("lost", "halted")}, {"done": False}, {"progress": None}):
            logs = [ended(rank, progress=progress(finished=True)) for rank in (0, 1)]
            vars(logs[1]).update(fields)
            self.assertIsNone(findings.unmatched(logs, self.alone().ledger), fields)

    def test_what_was_not_seen_is_told(self):
        (script := Script()).say(1, "unseen", "it hid")
        self.assertEqual(
            findings.blind_spots(script.ledger),
            ["torchtestkit could not check this test's collectives: on rank 1, it hid."],
        )

    def test_a_thread_may_match_it_unless_that_is_a_daemon(self):
        for is_lasting, expected in ((True, []), (False, [UNMATCHED])):
            last = progress(finished=True, alone=False, has_lasting_threads=is_lasting)
            self.assertEqual(found(self.alone(), progress=last), expected)

    def test_matched_calls_are_forgotten(self):
        script = Script()
        for number in range(200):
            for rank in (0, 1):
                script.call(rank, "send" if rank else "recv", 1 - rank, tag=number)
                script.call(rank)
        ledger = script.ledger
        self.assertEqual((ledger.open, ledger._mailboxes, ledger._collectives), ([{}, {}], {}, {}))


class TestWhatIsAddedToAFailure(unittest.TestCase):
    def others(self, *logs):
        """Returns the ranks that the first failure lists, or `None` if it has no such list."""
        first = next(
            event for event in diagnose(logs, Script(len(logs)).ledger) if event.is_problem
        )
        notes = getattr(first.error, "__notes__", ())
        lists = [note for note in notes if "The other ranks:" in note]
        return re.findall(r"(?m)^  ranks? ([\d-]+)", lists[0]) if lists else None

    def test_the_other_ranks_are_those_with_no_problem_of_their_own(self):
        died = ended(5, done=False, exit_code=3, exit_time=9.0)
        logs = ended(0, FAILS), ended(1), ended(2, ECHO), ended(3, SKIPS), ended(4, RAISES), died
        self.assertEqual(self.others(*logs), ["1-3"])
        self.assertIsNone(self.others(ended(0, FAILS), ended(1, RAISES)))

    def test_they_are_listed_under_the_failure_and_not_under_an_earlier_skip(self):
        self.assertEqual(self.others(ended(0, SKIPS), ended(1, FAILS, at=1.0)), ["0"])

    def test_only_a_deadlock_makes_a_mismatch_needless_to_report(self):
        for kind, wanted in {"deadlock": ["halted"], "lost": [DTYPE, "halted"]}.items():
            self.assertEqual(found(pair({}, {"dtype": "int32"}), halt=(kind, "halted")), wanted)

    def test_a_failure_gets_no_note_on_a_mismatch_that_is_not_there(self):
        self.assertEqual(found(Script(), FAILS), ["rank 0: 1 != 2", "The other ranks:"])
