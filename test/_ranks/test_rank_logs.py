"""From what each rank said, and how it exited, to the events of the test."""

import re
import signal
import unittest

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
    connection_closed,
    ended,
    progress,
    said,
)
from test.support import posix_only
from torchtestkit._outcomes.events import Kind
from torchtestkit._ranks.diagnosis.ledger import Ledger
from torchtestkit._ranks.diagnosis.merge import diagnose
from torchtestkit._ranks.diagnosis.rank_log import RankLog, is_echo, name_ranks

STACKS = 'Current thread (most recent call first):\n  File "test_x.py", line 7 in test_it\n'
SHOWN = 'Stack (most recent call last):\n  File "test_x.py", line 7 in test_it'


def cut_short(rank, **fields):
    killed = {"done": False, "exit_code": -signal.SIGABRT, "ended_by_parent": True}
    return ended(rank, **killed | fields)


@posix_only
class TestOneRank(unittest.TestCase):
    def test_nothing_is_assumed_of_a_rank_that_has_said_nothing(self):
        log = RankLog(0)
        self.assertFalse(log.ready or log.done or log.body_ended or log.died or log.failed)

    def test_a_rank_that_polls_is_steady_but_not_idle(self):
        log, counts = RankLog(0), []
        for fields in ({}, {}, {}, {"work_done": 1}, {"waits_for_the_system": True}, {"calls": 1}):
            log.note_progress(progress(**fields))
            counts.append((log.steady, log.idle))
        self.assertEqual(counts, [(1, 1), (2, 2), (3, 3), (4, 1), (5, 1), (1, 1)])

    def test_which_exits_are_deaths(self):
        for name, log, died in [
            ("clean", ended(0), False),
            ("not yet", ended(0, exit_code=None), False),
            ("os._exit(0) in the test", ended(0, done=False), True),
            ("a status after the test", ended(0, exit_code=1), True),
            ("a signal after the test", ended(0, exit_code=-signal.SIGSEGV), True),
            ("the supervisor's signal", cut_short(0), False),
        ]:
            with self.subTest(name):
                self.assertEqual((log.died, log.failed), (died, died))

    def test_what_settles_the_verdict_and_what_excuses_it(self):
        for name, events, failed, as_expected in [
            ("a failure", [FAILS], True, False),
            ("an error", [RAISES], True, False),
            ("an error after an expected failure", [FAILS_AS_MARKED, RAISES], True, True),
            ("a subtest, after which the test goes on", [FAILS_IN_A_SUBTEST], False, False),
            ("a marked failure", [FAILS_AS_MARKED], False, True),
            ("pytest.xfail()", [SKIPS_A_SUBTEST, CALLS_XFAIL], False, True),
            ("a skip", [SKIPS], False, False),
            ("a peer's exit", [ECHO], False, False),
            ("nothing", [], False, False),
        ]:
            with self.subTest(name):
                log = ended(0, *events)
                self.assertEqual((log.failed, log.failed_as_expected), (failed, as_expected))

    def test_a_subtests_skip_is_not_the_ranks(self):
        self.assertFalse(ended(0, SKIPS_A_SUBTEST).reported(Kind.SKIP))
        self.assertTrue(ended(0, SKIPS_A_SUBTEST).reported(Kind.SKIP, subtests=True))
        self.assertTrue(ended(0, SKIPS).reported(Kind.SKIP))

    def test_which_errors_only_echo_a_peers_exit(self):
        wrapped, while_handling = ValueError("in step 3"), ValueError("in step 3")
        wrapped.__cause__ = while_handling.__context__ = connection_closed()
        for error, echo in [
            (connection_closed(), True),
            (RuntimeError("Gloo all_reduce failed:\nRead error"), True),
            (RuntimeError("NCCL error: remote process exited"), True),
            (wrapped, True),
            (while_handling, False),
            (RuntimeError("gloo: timed out"), False),
            (RuntimeError("the database: connection refused"), False),
            (AssertionError(str(connection_closed())), False),
            (None, False),
        ]:
            with self.subTest(repr(error)):
                self.assertIs(is_echo(said(Kind.ERROR, error)), echo)

    def test_names(self):
        self.assertEqual(name_ranks([1]), "rank 1")
        self.assertEqual(name_ranks([1, 0]), "ranks 0-1")
        self.assertEqual(name_ranks([0, 2]), "ranks 0, 2")
        self.assertEqual(name_ranks([4, 0, 3, 2, 2, 6, 7]), "ranks 0, 2-4, 6-7")


@posix_only
class TestAllRanks(unittest.TestCase):
    def found(self, *logs, ledger=None):
        return [
            f"{e.kind.value}: {e.error or e.reason}"
            for e in diagnose(logs, ledger or Ledger(len(logs)))
        ]

    def test_ranks_that_pass_say_nothing(self):
        self.assertEqual(self.found(ended(0), ended(1)), [])

    def test_ranks_that_failed_alike_are_folded(self):
        reordered = dict(reversed(FAILS.items()))
        self.assertEqual(
            self.found(ended(0, FAILS), ended(1, RAISES), ended(2, reordered)),
            ["failure: ranks 0, 2: 1 != 2", "error: rank 1: 'x'"],
        )

    def test_the_first_cause_comes_first(self):
        crashed = ended(1, exit_code=1, exit_time=2.0)
        self.assertEqual(
            self.found(ended(0, FAILS, at=3.0), crashed, ended(2, RAISES, at=1.0)),
            [
                "error: rank 2: 'x'",
                "error: rank 1 exited with status 1 after its test had ended.",
                "failure: rank 0: 1 != 2",
            ],
        )

    def test_an_echo_is_dropped_only_if_another_rank_explains_it(self):
        for name, peer, dropped in [
            ("it failed", ended(1, FAILS), True),
            ("it failed, and heard an echo too", ended(1, FAILS, ECHO), True),
            ("a subtest failed", ended(1, FAILS_IN_A_SUBTEST), True),
            ("it failed as marked", ended(1, FAILS_AS_MARKED), True),
            ("it skipped", ended(1, SKIPS), True),
            ("it died", ended(1, done=False), True),
            ("its supervisor gave up", cut_short(1, halt=("timeout", "Late.")), True),
            ("it passed", ended(1), False),
            ("it skipped a subtest", ended(1, SKIPS_A_SUBTEST), False),
            ("it has only an echo", ended(1, ECHO), False),
        ]:
            with self.subTest(name):
                found = self.found(ended(0, ECHO), peer, ended(2))
                self.assertEqual(not re.search(r"ranks? 0\S* \[gloo", str(found)), dropped, found)

    def test_a_ranks_own_skip_does_not_explain_its_echo(self):
        self.assertIn("closed by peer", self.found(ended(0, SKIPS, ECHO), ended(1))[1])

    def test_a_failure_is_kept_beside_a_skip(self):
        self.assertEqual(
            self.found(ended(0, SKIPS), ended(1, FAILS)),
            ["skip: not here", "failure: rank 1: 1 != 2"],
        )

    def test_a_death_gives_its_signal_or_status_and_its_stack(self):
        crashed = ended(1, done=False, exit_code=-signal.SIGSEGV, stacks=STACKS)
        self.assertEqual(
            self.found(ended(0, done=False), crashed),
            [
                "error: rank 0 exited with status 0 before its test had ended.",
                f"error: rank 1 was killed by SIGSEGV before its test had ended.\n{SHOWN}",
            ],
        )

    def test_no_mark_excuses_a_death_or_a_halt(self):
        for log, kind, name in [
            (ended(0, done=False), Kind.ERROR, "RankDied"),
            (cut_short(0, halt=("lost", "Gone.")), Kind.ERROR, "RankDied"),
            (cut_short(0, halt=("timeout", "Late.")), Kind.FAILURE, "Timeout"),
            (cut_short(0, halt=("deadlock", "Stuck.")), Kind.FAILURE, "AssertionError"),
        ]:
            with self.subTest(str(log.halt)):
                (event,) = diagnose([log, ended(1)], Ledger(2))
                self.assertEqual((event.kind, type(event.error).__name__), (kind, name))
                self.assertTrue(event.inexcusable)

    def test_waiting_for_a_rank_that_skipped_adds_nothing(self):
        halt = ("excused", "Deadlock.")
        found = self.found(cut_short(0, halt=halt), ended(1, SKIPS, halt=halt))
        self.assertEqual(found, ["skip: not here"])

    def test_one_machines_excuse_does_not_hide_anothers_trouble(self):
        skipper = ended(0, SKIPS, halt=("excused", "Deadlock."))
        found = self.found(skipper, cut_short(1, halt=("lost", "The server ended.")))
        self.assertEqual(found, ["skip: not here", "error: The server ended."])

    def test_a_timeout_names_the_stragglers_first(self):
        script = Script(6)
        for rank in (1, 3):
            script.call(rank, "all_reduce")
            script.call(rank, "barrier", shapes=None, dtype="")
        *_, found = self.found(
            ended(0, halt=("timeout", "Late.")),
            cut_short(1, progress=progress(2, 2), stacks=STACKS),
            cut_short(2, stacks=STACKS),
            cut_short(3, progress=progress(2), stacks=STACKS),
            cut_short(4, progress=progress(inside="c10d"), idle=9, stacks=STACKS),
            ended(5, done=False),
            ledger=script.ledger,
        )
        self.assertEqual(
            found,
            f"failure: Late.\nranks 2-4: still running\n{SHOWN}\n"
            f"rank 1: waiting in barrier\n{SHOWN}\nrank 0: had finished",
        )
