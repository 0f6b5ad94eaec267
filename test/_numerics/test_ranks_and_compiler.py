"""Values of many kinds in the assertions that need a compiler or several ranks."""

from test.support import ROOT, Scenario, slow_tier


@slow_tier
class TestRanksAndCompiler(Scenario):
    files = {"test_kinds.py": (ROOT / "test/_numerics/ranks_and_compiler.py").read_text("utf-8")}
    env = {
        "TORCHTESTKIT_COMPILE_BACKEND": "eager",
        "TORCHTESTKIT_COMPILE_TRIAGE": "0",
        "OMP_NUM_THREADS": "1",
    }

    def test_what_a_compiled_call_takes_and_returns(self):
        names = ["a_module_with_a_lock", "outputs_in_containers", "iterators", "sparse_and_jagged"]
        self.check_all("Compiled.test_", names)

    def test_a_module_under_fully_shard(self):
        self.check("RanksCPU.test_fully_shard_cpu", "pass")

    def test_across_ranks(self):
        self.check("RanksCPU.test_across_ranks_cpu", "pass")
