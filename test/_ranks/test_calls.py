"""On real ranks, wrong calls to a process group fail by name, and right ones pass."""

from pathlib import Path

from test.support import SLOW, Scenario, by_tier, needs, slow_tier

SAMPLE = Path(__file__).with_name("calls_sample.py").read_text(encoding="utf-8")


@needs("numpy")  # The stages of a pipeline tell each other their shapes through numpy.
class TestCalls(Scenario):
    runners = by_tier("pytest", "unittest")  # `unittest -b` hides the warnings of a pass.
    files = {"test_calls.py": SAMPLE}
    env = {"PYTORCH_TEST_WITH_SLOW": str(int(SLOW))}

    def wrong(self, name, *texts, verdict="failure"):
        self.check(f"WrongCPU.test_{name}_cpu", verdict, *texts, absent=["timeout of"])

    def test_right_calls_pass(self):
        for run in self.runs:
            verdicts = [v for name, v in run.verdicts.items() if not name.startswith("Wrong")]
            self.assertEqual(verdicts, ["pass"] * 10, run)

    def test_what_could_not_be_checked_is_said(self):
        output = self.under("pytest").output
        self.assertEqual(output.count("could not check this test's collectives"), 3)
        self.assertIn("on rank 0, send() is called on a backend itself", output)
        self.assertIn("on ranks 1-2, the default group numbers", output)

    def test_deadlocks(self):
        recv = "recv [4] float32 from rank"
        self.wrong("both_receive_first", "rank 0 -> 1 -> 0", f"0  {recv} 1", "dist.recv(x := ")
        self.wrong("backward_against_a_receive", "rank 0 -> 1 -> 0", "all_reduce [5]", f"{recv} 0")
        self.wrong("work_is_dropped", "rank 0 let go of the work of its send at test_calls.py:")
        for schedule in ("gpipe", "1f1b"):
            texts = "Deadlock: ", "recv [2, 4] float32 from rank 0", "steps.step("
            self.wrong(f"pipeline_lacks_a_send_schedule_{schedule}", *texts)

    def test_mismatches(self):
        self.wrong("dtype", "the dtype of collective 1", "[4] bfloat16", "mismatch_allowed()")
        self.wrong("reduce_op", "the reduce op of", "float32 MAX")
        self.wrong("functional", "the dtype of", "[4] int32", "functional.all_reduce(")
        self.wrong("root", "the root of collective 1", "rank 1  broadcast [4] float32 from rank 1")
        self.wrong("splits", "the number of elements of collective 1", "gives [2, 2], takes [3, 2]")
        self.wrong("buffer_size_8", "the number of elements of a message", "recv [8]", "send [4]")
        self.wrong("never_matched", "Unmatched: rank 0 finished without matching 1 call")

    def test_a_mismatch_explains_a_failure_or_a_crash(self):
        self.wrong("dtype_explains_a_failure", "[2, 2, 2, 2]", "the dtype of collective 1")
        for run in self.runs:
            text = run.texts["WrongCPU.test_buffer_size_2_cpu"]
            self.assertRegex(text, r"(?s)number of elements of a message.*send \[4\].*recv \[2\]")

    @slow_tier
    def test_compiled_code(self):
        self.wrong("compiled", "the dtype of collective 1", "test_calls.py:")

    def test_a_failure_says_where_the_others_were(self):
        for run in self.runs:
            self.assertRegex(
                run.texts["WrongCPU.test_one_fails_cpu_ws4"],
                r"(?s)rank 0: planted.*The other ranks:"
                r".*rank 1  recv \[4\] float32 from rank 0, tag 7 +test_calls.py:\d+  dist.recv"
                r".*rank 2  running after barrier +test_calls.py:\d+  time.sleep"
                r".*rank 3  finished after barrier +test_calls.py:\d+  dist.barrier",
            )
