"""Module suites: each planted bug is caught, right modules pass, and misuse is an error."""

import itertools

import torch
from torch import nn

import torchtestkit as kit
from test._suites import right_modules, wrong_modules
from test._suites.support import InProcess, rules_of
from test.support import ROOT, SLOW, Scenario, slow_tier

RULES = rules_of(kit.ModuleTestCase)
TRACING = ["same_when_compiled", "new_batch_sizes_stop_recompiling", "same_when_exported"]
EAGER = [rule for rule in RULES if rule not in TRACING]


def suite_of(make=lambda: nn.Linear(8, 4), shape=(3, 8), **members):
    members.setdefault("samples", lambda self, device, dtype: [(self.make_tensor(shape),)])
    members |= {"make_module": lambda self: make(), "__module__": __name__}
    return type("Suite", (kit.ModuleTestCase,), members)


class TestPlantedBugs(InProcess):
    def test_every_rule_has_one(self):
        self.assertCountEqual({rule for rule, *_ in wrong_modules.PLANTED.values()}, RULES)

    def test_each_is_caught_by_its_test(self):
        self.check_planted(wrong_modules)

    def test_examples_that_mix_in_a_second_input(self):
        class Mixes(nn.Module):
            def forward(self, x, gate):
                return x * gate.mean(0)

        suite = suite_of(Mixes, samples=lambda *_: [tuple(torch.randn(2, 3, 8))])
        self.check(suite, "examples_are_independent", "failure", "alone")

    @slow_tier
    def test_whatever_the_seed(self):
        for seed in range(1, 6):
            self.check_planted(wrong_modules, seed)


class TestRightModules(InProcess):
    def test_many_styles_at_once(self):
        for rule in EAGER:
            self.check(right_modules.TestLanguageModel, rule, "pass", dtype=torch.float32)

    @slow_tier
    def test_a_dataclass_is_exported(self):
        suite = right_modules.TestLanguageModel
        self.check(suite, "same_when_exported", "pass", dtype=torch.float32)

    def test_those_that_a_naive_check_would_fail(self):
        for name, rule, dtype in [
            ("ConvNet", "matches_higher_precision", torch.bfloat16),
            ("ConvNet", "parameters_get_gradients", torch.float32),
            ("Centred", "lowers_a_loss", torch.float32),
            ("MaskedChoice", "gradients_are_right", torch.float32),
            ("LoRA", "parameters_get_gradients", torch.float32),
            ("SpectralNorm", "gradients_are_right", torch.float32),
            ("LargeLinear", "gradients_are_right", torch.float32),
            ("LargeEmbedding", "gradients_are_right", torch.float32),
            ("LargeEmbedding", "lowers_a_loss", torch.float64),
            ("LazyLinear", "meta_build_restores", torch.float32),
            ("LSTM", "examples_are_independent", torch.float32),
            ("MultiheadAttention", "examples_are_independent", torch.float32),
            ("DropPath", "eval_changes_no_state", torch.float32),
        ]:
            self.check(getattr(right_modules, f"Test{name}"), rule, "pass", dtype=dtype)

    def test_a_square_of_the_batchs_size_by_chance(self):
        class Relative(nn.Module):
            def forward(self, x):
                places = torch.arange(x.size(1))
                y = x @ (places[:, None] - places).to(x)
                return y, y.mean()

        self.check(suite_of(Relative, shape=(3, 3)), "examples_are_independent", "pass")

    def test_bands_leave_shared_memory_and_rounding_alone(self):
        signs = itertools.cycle([1, -1])

        class Flat(nn.Linear):
            def __init__(self):
                super().__init__(8, 4)
                self.weight.data, self.bias.data = torch.ones(5, 8).split(4)
                self.bias.data = self.bias.data[0, :4]
                self.bias.register_hook(lambda x: x * 0 + 1e-8 * next(signs))

            def forward(self, x):
                assert self.bias.data_ptr() - self.weight.data_ptr() == self.weight.nbytes
                return super().forward(x)

        self.check(suite_of(Flat), "stays_in_bounds", "pass")

    def test_bands_tell_random_numbers_from_unwritten_memory(self):
        generator = torch.Generator()

        class Unseeded(nn.Linear):
            def forward(self, x):
                return super().forward(x) * torch.randn(4, generator=generator)

        class NoisyAndUnwritten(nn.Module):
            def forward(self, x):
                return x + torch.rand_like(x) + torch.empty_like(x)

        self.check(suite_of(lambda: Unseeded(8, 4)), "stays_in_bounds", "skip", "no seed repeats")
        self.check(suite_of(NoisyAndUnwritten), "stays_in_bounds", "failure", "not been written")

    def test_what_cannot_be_checked_is_a_skip(self):
        self.check(suite_of(nn.ReLU), "lowers_a_loss", "skip", "no trainable parameter")
        self.check(suite_of(batch_dim=None), "examples_are_independent", "skip", "batch_dim")
        self.check(suite_of(shape=(1, 8)), "examples_are_independent", "skip", "two examples")

    @slow_tier
    def test_all_of_them_in_every_dtype(self):
        suites = [x for name, x in vars(right_modules).items() if name.startswith("Test")]
        self.assertGreater(len(suites), 30)
        for seed, suite in enumerate(suites):
            for dtype in kit.FLOATING:
                for rule in RULES if dtype is torch.float32 else EAGER:
                    with self.subTest(suite.__name__, rule=rule, dtype=dtype):
                        self.check(suite, rule, "pass or skip", dtype=dtype, seed=seed)


class TestMisuse(InProcess):
    def test_each_is_an_error_that_says_what_to_write(self):
        shared, counts = nn.Linear(8, 4), iter(range(99))

        def unseeded():
            module = nn.Linear(8, 4)
            nn.init.constant_(module.bias, next(counts))
            return module

        def in_float32(self, device, dtype):
            yield (torch.ones(3, 8),)

        for text, suite in {
            "Suite.make_module() gave NoneType": suite_of(lambda: None),
            "gave the same module twice": suite_of(lambda: shared),
            "differ in bias": suite_of(unseeded),
            "Suite.samples() gave no samples": suite_of(samples=lambda *_: []),
            "batch_dim is -1": suite_of(batch_dim=-1),
        }.items():
            self.check(suite, "examples_are_independent", "error", "UsageError", text)
        suite = kit.dtypes(torch.float64)(suite_of(samples=in_float32))
        self.check(
            suite, "inputs_unchanged", "error", "nothing of torch.float64", dtype=torch.float64
        )

    def test_nan_on_both_sides_is_no_pass(self):
        suite = suite_of(lambda: nn.Threshold(99, torch.nan))
        for rule in ("runs_under_no_grad", "state_dict_restores", "eval_is_repeatable"):
            self.check(suite, rule, "error", "nothing was compared")


class TestUnderRunners(Scenario):
    devices = ("cpu", "sim") if SLOW else ("cpu",)
    env = {"TORCHTESTKIT_DEVICES": ",".join(devices), "OMP_NUM_THREADS": "1"}
    source = """
        @never_compile("it is slow")
        class TestBlock(ModuleTestCase):
            exemptions = {"same_when_exported": "it is not shipped", "test_unwanted": "not yet"}

            def make_module(self):
                return torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.BatchNorm1d(4))

            def samples(self, device, dtype):
                yield (self.make_tensor(5, 8),)

            def test_ones_own(self):
                self.assertEqual(len(self.make_module()), 2)

            def test_unwanted(self):
                self.fail()

        @devices("cpu")
        class TestMisspelt(TestBlock):
            exemptions = {"input_unchanged": "it works in place"}

        @devices("cpu")
        class TestNoReason(TestBlock):
            exemptions = ["inputs_unchanged"]
    """

    def test_one_test_for_each_rule_and_device(self):
        verdicts = dict.fromkeys([*EAGER, "ones_own"], "pass")
        verdicts |= dict.fromkeys([*TRACING, "unwanted"], "skip")
        for device in self.devices:
            named = {f"{rule}_{device}": verdict for rule, verdict in verdicts.items()}
            self.check_all(f"TestBlock{device.upper()}.test_", named)

    def test_an_exemption_shows_its_reason(self):
        self.check("TestBlockCPU.test_same_when_exported_cpu", "skip", "exempt: it is not shipped")

    def test_a_bad_exemption_is_an_error(self):
        for run in self.runs:
            self.assertIn('which is no rule. Did you mean "inputs_unchanged"?', run.output)
            self.assertIn("must give a reason for each name", run.output)
            bad = [v for k, v in run.verdicts.items() if k.startswith(("TestMiss", "TestNoR"))]
            self.assertEqual(len(bad), 2 * (len(RULES) + 2))
            self.assertLessEqual(set(bad), {"error", "failure"})


@slow_tier
class TestCompiledVariants(Scenario):
    env = {"TORCHTESTKIT_COMPILE": "only", "OMP_NUM_THREADS": "1"}
    source = """
        class TestBlock(ModuleTestCase):
            def make_module(self):
                return torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

            def samples(self, device, dtype):
                yield (self.make_tensor(3, 5, 8),)

        class TestAdam(OptimizerTestCase):
            def make_optimizer(self, params):
                return torch.optim.Adam(params)
    """

    def test_inductor(self):
        self.check("TestBlockCPU.test_same_when_compiled_cpu_compiled", "pass")
        self.check("TestBlockCPU.test_new_batch_sizes_stop_recompiling_cpu_compiled", "pass")
        self.check("TestAdamCPU.test_same_when_compiled_cpu_compiled", "pass")
        self.assertEqual([run.status for run in self.runs], [0] * len(self.runs))


class TestMatchesOneProcess(Scenario):
    files = {"test_spread.py": (ROOT / "test/_suites/spread_modules.py").read_text("utf-8")}
    env = {"OMP_NUM_THREADS": "1"}

    def test_right_wrappers_pass(self):
        names = ["ddp_cpu", "fsdp_cpu", "tensor_parallel_cpu", "both_cpu_ws4", "ones_own_cpu"]
        verdicts = dict.fromkeys([*names, "misuse_cpu"], "pass")
        if torch.__version__ < "2.9":  # FSDP2 does not match one process there, on the CPU.
            verdicts |= dict.fromkeys(["fsdp_cpu", "both_cpu_ws4"], "failure")
        self.check_all("TestRightCPU.test_", verdicts)

    def test_a_failure_names_what_differs_first(self):
        for name, (rank, first) in {
            "no_all_reduce": (0, "the gradient of up.weight"),
            "one_parameter_left_out": (0, "the gradient of down.bias"),
            "sum_for_a_mean": (0, "the gradient of up.weight: the error is 100%"),
            "input_gradient_not_summed": (0, "the gradient of args[0]"),
            "bias_added_on_each_rank": (0, "output"),
            "wrong_on_one_rank": (1, "the gradient of down.weight"),
        }.items():
            texts = f"ranks 0-1: On rank {rank}, ", f"in {first}"
            self.check(f"TestWrongCPU.test_{name}_cpu", "failure", *texts)
