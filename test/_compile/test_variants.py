from test.support import Scenario, slow_tier

MARKED = """
    def double(x):
        return x * 2

    class T(TestCase):
        def test_plain(self):
            self.assertEqual(double(torch.ones(2)), [2, 2])

        @always_compile
        def test_always(self):
            self.assertEqual(double(torch.ones(2)), [2, 2])

        @never_compile("uses ctypes")
        def test_never(self):
            log("dynamo", "torch._dynamo" in sys.modules)
"""
BOTH = {"TORCHTESTKIT_COMPILE": "both", "TORCHTESTKIT_COMPILE_BACKEND": "aot_eager"}


@slow_tier  # `TestPaths` has these marks outside the switch's reach.
class TestOff(Scenario):
    source = MARKED
    env = BOTH | {"TORCHTESTKIT_COMPILE": None}

    def test_only_always_compile_has_a_twin(self):
        self.check_all("T.test_", ["plain", "always", "always_compiled", "never"])


class TestOnly(Scenario):
    source = MARKED
    env = BOTH | {"TORCHTESTKIT_COMPILE": "only"}

    def test_eager_variants_do_not_exist(self):
        expected = {"plain_compiled": "pass", "always_compiled": "pass", "never": "skip"}
        self.check_all("T.test_", expected)
        self.check("T.test_never", "skip", "uses ctypes")


class TestBoth(Scenario):
    env = BOTH | {"TORCHTESTKIT_START_METHOD": None}
    source = """
        def planted(x):
            return x + (2 if torch.compiler.is_compiling() else 1)

        def breaks(x):
            torch._dynamo.graph_break()
            return x + 1

        class Own(TestCase):
            def test_fullgraph(self):
                torch.compile(breaks, fullgraph=True, backend="eager")(torch.ones(1))

            def test_backend(self):
                zeros = lambda graph, inputs: lambda *args: (torch.zeros(1),)
                self.assertEqual(torch.compile(backend=zeros)(planted)(torch.ones(1)), [0])
                self.assertEqual(torch.compile(torch.nn.Tanh(), backend=zeros)(torch.ones(1)), [0])

        class Many(DeviceTestCase):
            @dtypes(INTEGRAL, FLOATING, COMPLEX)
            def test_each_dtype(self, dtype):
                self.assertEqual(planted(torch.zeros((), dtype=dtype)), 1 + self.compiled)

        class Nothing(DeviceTestCase):
            def test_no_tensors(self):
                self.assertEqual(1, 1)

            def test_inputs_alone(self):
                x = torch.arange(4).reshape(2, 2).to(torch.float64).requires_grad_()
                self.assertEqual(x, x.clone())
                self.assertEqual(self.make_tensor(3, low=1, high=1), torch.ones(3))

            @always_compile
            def test_always(self):
                self.assertEqual(torch.ones(1), torch.ones(1))

        class Known(TestCase):
            @known_not_to_work_with_torch_compile("planted")
            def test_broken(self):
                self.assertEqual(planted(torch.zeros(())), 1)

            @known_not_to_work_with_torch_compile("long fixed")
            def test_stale(self):
                self.assertEqual(torch.ones(()) + 1, 2)

            @tolerance(atol=1.5, compiled=True)
            def test_tolerance(self):
                self.assertEqual(planted(torch.zeros(())), 1)
                self.assertEqual(torch.zeros(()), 1)

        class Ranks(MultiProcessTestCase):
            def test_miscompiled(self):
                self.assertEqual(planted(torch.zeros(2)), [1, 1])

            def test_sound(self):
                x = planted(torch.zeros(()))
                dist.all_reduce(x)
                self.assertEqual(x, 2 + 2 * self.compiled)

            def test_nothing(self):
                self.assertIn(self.rank, (0, 1))
    """

    def test_a_tests_own_compile_call_is_honoured(self):
        self.check_all("Own.test_fullgraph", {"": "error", "_compiled": "error"})
        self.check_all("Own.test_backend", ["", "_compiled"])

    def test_every_variant_is_compiled_beyond_the_recompile_limit(self):
        for run in self.runs:
            verdicts = [v for name, v in run.verdicts.items() if name.startswith("ManyCPU.")]
            self.assertEqual(verdicts, ["pass"] * 22, run)

    def test_capturing_nothing_is_not_a_pass(self):
        self.check("NothingCPU.test_no_tensors_cpu_compiled", "skip", "captured no computation")
        self.check("NothingCPU.test_inputs_alone_cpu_compiled", "skip", "captured no computation")
        self.check("NothingCPU.test_always_cpu_compiled", "failure", "@always_compile")

    def test_known_failures_are_strict(self):
        self.check("Known.test_broken", "pass")
        self.check("Known.test_broken_compiled", "xfail")
        self.check("Known.test_stale_compiled", "failure", "long fixed", "Remove the mark")

    def test_a_tolerance_can_loosen_the_twin_alone(self):
        self.check("Known.test_tolerance", "failure")
        self.check("Known.test_tolerance_compiled", "pass")

    def test_ranks_compile(self):
        expected = dict.fromkeys(["miscompiled_cpu", "sound_cpu", "nothing_cpu"], "pass")
        expected |= {
            "miscompiled_cpu_compiled": "failure",
            "sound_cpu_compiled": "pass",
            "nothing_cpu_compiled": "skip",
        }
        self.check_all("RanksCPU.test_", expected)

    def test_the_rerun_command_carries_the_switches(self):
        self.check(
            "Known.test_stale_compiled",
            "failure",
            "TORCHTESTKIT_COMPILE=both TORCHTESTKIT_COMPILE_BACKEND=aot_eager python -m",
        )
