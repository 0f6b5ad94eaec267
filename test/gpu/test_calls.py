"""nccl gets the proofs that gloo gets, although its host runs ahead of each wait."""

from test._ranks.test_calls import SAMPLE
from test.gpu.test_cuda import OnAGpu, needs_gpus


@needs_gpus(2)
class TestCallsOnNccl(OnAGpu):
    files = {"test_calls.py": SAMPLE}
    env = OnAGpu.env | {"PYTORCH_TEST_WITH_SLOW": "1"}

    def wrong(self, name, *texts):
        self.check(f"WrongCUDA.test_{name}_cuda", "failure", *texts, absent=["timeout of"])

    def test_right_calls_pass(self):
        names = "pipeline_schedule_gpipe", "pipeline_schedule_1f1b", "mocks_hear_nothing_of_the_kit"
        for name in (*names, "uneven_splits_objects_and_other_spellings"):
            self.check(f"RightCUDA.test_{name}_cuda", "pass")

    def test_deadlocks(self):
        self.wrong("both_receive_first", "rank 0 -> 1 -> 0", "recv [4] float32 from rank 1")
        for schedule in ("gpipe", "1f1b"):
            self.wrong(f"pipeline_lacks_a_send_schedule_{schedule}", "Deadlock: ", "steps.step(")

    def test_mismatches(self):
        self.wrong("dtype", "the dtype of collective 1")
        self.wrong("root", "the root of collective 1")
        self.wrong("splits", "the number of elements of collective 1")
        self.wrong("buffer_size_8", "the number of elements of a message")
        self.wrong("reduce_op", "the reduce op of collective 1")
        for name in ("functional", "compiled"):
            self.wrong(name, "the dtype of collective 1")
