"""Whether a test gets its ranks, and the verdict that their logs give it."""

import contextlib
import dataclasses
import io
import unittest
from types import SimpleNamespace
from unittest import mock

import torchtestkit as kit
from test._execution.support import Accelerator, Result, machine
from test._ranks.scripted import FAILS, FAILS_AS_MARKED, SKIPS, ended
from torchtestkit._compile import backends
from torchtestkit._execution.interfaces import Ranks
from torchtestkit._processes.remote import ServerLost
from torchtestkit._ranks.parent import executor, group
from torchtestkit._ranks.protocol.job import rank_file
from torchtestkit._unittest import method_test
from torchtestkit._unittest.class_names import Name


def team(rank=0, size=2, local_rank=0, local_size=1, **more):
    return SimpleNamespace(
        rank=rank, size=size, local_rank=local_rank, local_size=local_size, **more
    )


def in_a_job(worker):
    return mock.patch.object(executor, "torchrun", SimpleNamespace(team=lambda: worker))


class TestWhetherItRuns(unittest.TestCase):
    def why(self, size, device="cuda", backend="nccl", gpu=None, worker=None, **switches):
        with (
            machine(gpu or Accelerator(number=2), Accelerator("xpu", "ucc"), **switches),
            mock.patch("torch.distributed.is_backend_available", lambda name: name != "mpi"),
        ):
            return group.why_no_ranks(Ranks(size, device, backend, True), worker)

    def test_cpu_ranks_need_no_devices(self):
        self.assertIsNone(self.why(64, "cpu", "gloo"))

    def test_the_switch_is_the_largest_size_that_runs(self):
        self.assertIsNone(self.why(2, max_world_size=2))
        self.assertIn("MAX_WORLD_SIZE is 1", self.why(2, max_world_size=1))

    def test_a_gpu_for_each_rank_if_the_backend_wants_it(self):
        self.assertIsNone(self.why(2))
        self.assertIn("needs 3 cuda devices, one per rank; found 2", self.why(3))
        self.assertIn('with backend = "gloo" ranks share it', self.why(3))
        self.assertIn("one per rank", self.why(3, backend="NCCL"))
        self.assertIn("one per rank", self.why(3, backend="cpu:gloo,cuda:nccl"))
        self.assertIsNone(self.why(3, backend="gloo"))
        self.assertIsNone(self.why(3, gpu=Accelerator(one_per_rank=False)))

    def test_backends(self):
        self.assertEqual(self.why(1, backend=None), "cuda has no collective backend")
        self.assertEqual(self.why(1, "cpu", "nccl"), "the nccl backend does not run on cpu")
        self.assertIsNone(self.why(1, "cpu", "gloo", gpu=Accelerator(backend="gloo")))
        self.assertIsNone(self.why(1, "cuda", "ucc"))
        self.assertIn("built without it", self.why(1, backend="mpi"))

    def test_every_spelling_of_a_backend_that_cannot_serve_the_device(self):
        for backend in ("NCCL", "cuda:nccl", "cuda:gloo", "xccl"):
            self.assertIn("does not run on cpu", self.why(1, "cpu", backend))
        self.assertIn("does not run on cuda", self.why(1, "cuda", "cpu:gloo"))
        for backend in ("GLOO", "cpu:gloo", "cuda:nccl,cpu:gloo"):
            self.assertIsNone(self.why(3, "cpu", backend))
        mps = Accelerator("mps", backend=None)
        self.assertIn("gloo backend does not run on mps", self.why(1, "mps", "gloo", gpu=mps))

    def test_under_torchrun_only_this_machines_ranks_need_its_gpus(self):
        second_node = team(rank=5, size=8, local_rank=1, local_size=4)
        self.assertIsNone(self.why(6, worker=second_node))
        self.assertIn("needs 3 cuda devices", self.why(7, worker=second_node))
        self.assertIn("needs 4 cuda devices", self.why(8, worker=team(size=8, local_size=4)))
        self.assertIsNone(self.why(2, gpu=Accelerator(number=0), worker=second_node))
        self.assertEqual(self.why(9, worker=second_node), "needs 9 ranks; this torchrun job has 8")


class Sample(kit.MultiProcessTestCase):
    """Ranks could import it. None is started, and runners leave it alone."""

    __test__ = False

    def test_ranks(self): ...

    @kit.xfail("a bug")
    def test_marked(self): ...


class TestVerdict(unittest.TestCase):
    def setUp(self):
        self.launcher = mock.Mock(**{"start.side_effect": self.start})
        self.launcher.learn.return_value = []
        self.supervisor = mock.Mock(**{"finish.return_value": True})
        self.worker, self.record = None, ""

    def start(self, job, folder):
        self.job = type(job).load(folder)
        rank_file(folder, 1, "stacks").write_text('  File "test_x.py", line 7 in test_it')
        rank_file(folder, 1, "stdout").write_text("half a line")
        rank_file(folder, 1, "record").write_text(self.record)
        return mock.Mock(), [f"pid {rank}" for rank in job.ranks]

    def verdict(self, *logs, name="ranks", base=Sample, mark=lambda cls: cls):
        cls = mark(type("Runs", (base,), {"__module__": __name__}))
        self.supervisor.own = list(logs)
        self.made = mock.Mock(return_value=self.supervisor)
        with (
            machine(),
            in_a_job(self.worker),
            mock.patch.multiple(
                executor,
                launcher_of=lambda pid: self.launcher,
                Listener=lambda: mock.Mock(port=0, token=""),
                Connections=mock.Mock(),
                Supervisor=self.made,
            ),
            mock.patch.object(method_test, "importable_name", lambda _: Name(__name__, "Runs")),
            contextlib.redirect_stdout(io.StringIO()) as self.printed,
        ):
            result = Result()
            unittest.TestSuite([cls(f"test_{name}")]).run(result)
        self.text = "\n".join(result.texts.values())
        return list(result.told.values())[-1]

    def test_what_the_ranks_did(self):
        for name, logs, verdict in [
            ("all pass", [ended(0), ended(1)], "pass"),
            ("one fails", [ended(0), ended(1, FAILS)], "failure"),
            ("one skips", [ended(0), ended(1, SKIPS)], "skip: not here"),
            ("one skips and one fails", [ended(0, SKIPS), ended(1, FAILS)], "failure"),
            ("one skips and one dies", [ended(0, SKIPS), ended(1, exit_code=1)], "error"),
            ("a body never ran", [ended(0), ended(1, body_ended=False)], "error"),
            ("one was never seen to exit", [ended(0), ended(1, exit_code=None)], "error"),
        ]:
            with self.subTest(name):
                self.assertEqual(self.verdict(*logs), [verdict])

    def test_a_mark_is_applied_once_for_all_ranks(self):
        for logs, verdict in [
            ([ended(0), ended(1, FAILS_AS_MARKED)], "xfail"),
            ([ended(0, SKIPS), ended(1, FAILS_AS_MARKED)], "xfail"),
            ([ended(0), ended(1)], "failure"),
            ([ended(0, FAILS_AS_MARKED), ended(1, done=False)], "error"),
        ]:
            self.assertEqual(self.verdict(*logs, name="marked"), [verdict], logs)

    def test_the_ranks_are_those_of_the_job(self):
        self.verdict(ended(0), ended(1))
        self.assertEqual((self.job.ranks, self.job.group.world_size), ([0, 1], 2))
        self.assertEqual(self.made.call_args.args[0], {0: "pid 0", 1: "pid 1"})
        self.supervisor.watch.assert_called_once_with(300)
        self.launcher.learn.assert_called_once_with(self.supervisor.imported)
        self.launcher.discard_server.assert_not_called()

    def test_what_ranks_had_to_import_is_remembered(self):
        self.launcher.learn.return_value = ["torch.optim"]
        with mock.patch.object(executor.head_start, "remember") as remember:
            self.verdict(ended(0), ended(1))
        remember.assert_called_once_with(self.job.module.file, ["torch.optim"])

    def blind_spots_shown(self, *logs):
        with mock.patch.object(executor, "caution") as caution:
            self.assertEqual(self.verdict(*logs), ["pass"])
        return " ".join(call.args[0] for call in caution.mock_calls)

    def test_the_end_of_a_record_is_read_and_a_blind_spot_is_shown(self):
        self.record = '["unseen","a secret call"]\n'
        self.assertIn("a secret call", self.blind_spots_shown(ended(0), ended(1)))

    def test_a_record_that_another_worker_posts_last_is_read(self):
        self.join_a_job(0, ended(1))
        gather, posted = self.worker.gather, []

        def gather_and_post(topic, *more):
            posted.extend([[["unseen", "a secret call"]]] * (topic == "logs"))
            return gather(topic, *more)

        self.worker.gather = gather_and_post
        self.worker.take = lambda topic, rank: posted.pop() if posted else None
        self.assertIn("a secret call", self.blind_spots_shown(ended(0)))

    def test_a_worker_posts_the_end_of_its_record_before_its_logs(self):
        self.join_a_job(1, ended(0))
        self.record, gather = '["unseen","a secret call"]\n', self.worker.gather

        def gather_after_posting(topic, *more):
            self.assertEqual(self.worker.post.called, topic == "logs")
            return gather(topic, *more)

        self.worker.gather = gather_after_posting
        self.assertEqual(self.verdict(ended(1)), ["pass"])

    def test_a_shortage_of_descriptors_is_named(self):
        self.launcher.start.side_effect = OSError("an error that does not say why")
        with mock.patch.object(executor.descriptors, "_require", side_effect=OSError):
            self.assertEqual(self.verdict(), ["error"])
        self.assertIn("ulimit -n", self.text)

    def test_a_caller_may_say_what_ranks_it_wants(self):
        class Wishes(Sample):
            _ttk_executor = SimpleNamespace(
                why_skipped=lambda test: None,
                execute=lambda test, recorder: executor.execute_in_children(
                    test, Ranks(2, "cpu", "mine", auto_init=False), recorder
                ),
            )

        self.verdict(ended(0), ended(1), base=Wishes)
        self.assertEqual(self.job.group.backend, "mine")

    def test_each_ranks_lines_are_counted(self):
        with mock.patch.object(executor.line_coverage, "merge") as merge:
            self.verdict(ended(0), ended(1))
        self.assertEqual([call.args[0].stem for call in merge.mock_calls], ["rank0", "rank1"])

    def test_a_crash_comes_with_the_stack_and_the_last_words(self):
        self.verdict(ended(0), ended(1, done=False, exit_code=-11))
        self.assertRegex(self.text, r"rank 1 was killed by SIGSEGV .*\n.*\n.*test_x.py")
        self.assertEqual(self.printed.getvalue(), "[rank 1] half a line\n")

    def test_an_isolated_test_is_one_process_even_under_torchrun(self):
        class Alone(kit.TestCase):
            @kit.isolated
            def test_alone(self): ...

        self.worker = team()
        self.assertEqual(self.verdict(ended(0, FAILS), name="alone", base=Alone), ["failure"])
        self.assertIn("the isolated process: 1 != 2", self.text)
        self.assertEqual(self.made.call_args.args[1].ledger.size, 1)
        self.assertEqual((self.job.group, self.made.call_args.args[0]), (None, {0: "pid 0"}))

    def test_one_ranks_graph_is_enough(self):
        idle, busy = ended(0), ended(1, evidence={"graphs": 1})
        with mock.patch.object(backends, "require"):
            self.assertEqual(self.verdict(idle, busy, mark=kit.always_compile), ["pass"])

    def test_a_lost_server_is_an_error_and_is_replaced(self):
        self.launcher.start.side_effect = ServerLost("The server ended.")
        self.assertEqual(self.verdict(), ["error"])
        self.assertIn("The server ended.", self.text)
        self.launcher.discard_server.assert_called_once_with()

    def test_what_the_ranks_said_before_it_was_lost_is_kept(self):
        self.supervisor.watch.side_effect = ServerLost("The server ended.")
        self.assertEqual(self.verdict(ended(0), ended(1, FAILS)), ["failure", "error"])

    def test_a_fault_of_the_supervisor_is_an_error_and_ends_the_ranks(self):
        self.supervisor.watch.side_effect = KeyError("ours")
        self.assertEqual(self.verdict(ended(0), ended(1, FAILS)), ["error"])
        self.supervisor.finish.assert_called_once_with()

    def join_a_job(self, rank, *others):
        def gather(topic, value, seconds=None):
            if topic == "logs":
                self.assertGreater(seconds, 300 + 300)  # The others' start, and then their test.
                return [value, [dataclasses.asdict(log) for log in others]]
            return [value] * 3

        self.worker = team(rank, 3, host="localhost", gather=gather, post=mock.Mock())
        self.worker.take = lambda topic, rank: None

    def test_under_torchrun_every_workers_ranks_count(self):
        self.join_a_job(0, ended(1, FAILS))
        self.assertEqual(self.verdict(ended(0)), ["failure"])

    def test_a_worker_with_no_rank_gets_the_others_verdict(self):
        self.join_a_job(2, ended(0), ended(1))
        self.assertEqual(self.verdict(), ["pass"])
        self.launcher.start.assert_not_called()

    def test_a_worker_that_loses_its_server_tells_the_others(self):
        self.join_a_job(0, ended(1))
        self.launcher.start.side_effect = ServerLost("Gone.")
        self.assertEqual(self.verdict(), ["error"])
        self.assertEqual(self.worker.post.call_args.args[1]["halt"], ("lost", "Gone."))
