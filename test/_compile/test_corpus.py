"""On ordinary Python, a compiled variant has the verdict of its eager twin."""

from pathlib import Path

from test._compile.test_variants import BOTH
from test.support import Scenario, needs, slow_tier

FILES = {path.name: path.read_text() for path in Path(__file__).with_name("corpus").glob("*.py")}
ENV = BOTH | {"TORCHTESTKIT_COMPILE_TRIAGE": "0", "TORCHTESTKIT_STRICT_STATE": "1"}
LIMITS = {
    f"Limits.test_{name.replace(' ', '_')}_compiled": name
    for name in ("caught errors", "double backward", "forward mode", "one autograd node")
} | {"Limits.test_a_gradient_from_inside_a_call_compiled": "one autograd node"}
NOTHING_TO_COMPILE = [
    "InPlace.test_an_in_place_change_of_shape_compiled",
    "Python.test_only_a_constructor_compiled",
    "Python.test_only_an_error_compiled",
]


def selecting(*names):
    """Returns each runner's arguments for modules of the corpus."""
    return {"unittest": names, "pytest": [f"{name}.py" for name in names]}


def twins(run):
    return {name: verdict for name, verdict in run.verdicts.items() if name.endswith("_compiled")}


@needs("numpy")
class Corpus(Scenario):
    files, env = FILES, ENV

    def check_the_limits_are_named(self):
        for name, limit in LIMITS.items():
            mark = f'@known_not_to_work_with_torch_compile("{limit}")'
            for run in self.runs:
                if "Attempted to wrap a dual tensor" in run.texts[name]:
                    self.assertEqual(run.verdicts[name], "skip")  # From 2.14, dynamo declines it.
                    continue
                self.assertIn(run.verdicts[name], ("failure", "error"))
                self.assertIn(f"A limit of torch.compile: {limit}", run.texts[name])
                self.assertIn(mark, run.texts[name])


class TestASample(Corpus):
    """One test for each thing that is done to keep a twin's side effects the eager test's."""

    runners = ("unittest",)
    env = ENV | {"TORCHTESTKIT_COMPILE": "only"}
    correct = [
        "Autograd.test_an_unused_head_gets_none",
        "Hooks.test_a_hook_is_added_and_removed",
        "InPlace.test_a_cached_tensor_is_made_once",
        "InPlace.test_a_dropout_that_is_off_returns_its_input",
        "Mocks.test_a_backward_pass_with_a_mocked_clock",
        "Mocks.test_value_with_a_mocked_clock",
        "Python.test_an_index_error_keeps_its_type",
        "Python.test_value_after_a_caught_error",
        "Randomness.test_value_of_a_distribution",
        "State.test_a_forward_pass_changes_nothing",
        "Warnings.test_each_call_warns_once",
    ]
    buggy = [
        "HooksAndMocks.test_it_is_wrong_inside_a_function_too",
        "UnusedResults.test_a_function_uses_only_the_shape",
        "Aliases.test_a_write_after_dropout_reaches_a_leaf",
        "Aliases.test_a_write_to_a_chunk",
        "Aliases.test_a_write_to_a_cached_tensor",
    ]
    arguments = {
        "unittest": [
            "correct.Limits",
            *(f"correct.{name}_compiled" for name in correct),
            *(f"buggy.{name}_compiled" for name in buggy),
        ]
    }

    def test_correct_tests_pass(self):
        for name in self.correct:
            self.check(f"{name}_compiled", "pass")

    def test_buggy_tests_fail_for_their_bug(self):
        self.check(f"{self.buggy[0]}_compiled", "failure", "actual 12.0")
        self.check(f"{self.buggy[1]}_compiled", "error", "IndexError")

    def test_a_write_through_an_alias_is_found(self):
        self.check(f"{self.buggy[2]}_compiled", "error", "a leaf Variable")
        self.check(f"{self.buggy[3]}_compiled", "error", "multiple views")
        self.check(f"{self.buggy[4]}_compiled", "failure", "elements differ")

    def test_a_limit_is_named_with_its_mark(self):
        self.check_the_limits_are_named()


@slow_tier
class TestCorrect(Corpus):
    arguments = selecting("correct")

    def test_every_twin_passes_but_for_the_limits(self):
        for run in self.runs:
            others = {k: v for k, v in run.verdicts.items() if v != "pass" and k not in LIMITS}
            self.assertGreaterEqual(len(twins(run)), 100)
            self.assertEqual(others, dict.fromkeys(NOTHING_TO_COMPILE, "skip"), run)

    def test_a_limit_is_named_with_its_mark(self):
        self.check_the_limits_are_named()


@slow_tier
class TestBuggy(Corpus):
    arguments = selecting("buggy")

    def test_every_twin_fails_as_its_eager_test_does(self):
        for run in self.runs:
            self.assertGreaterEqual(len(twins(run)), 40)
            for name, verdict in twins(run).items():
                self.assertIn(verdict, ("failure", "error"), name)
                self.assertEqual(verdict, run.verdicts[name.removesuffix("_compiled")], name)


@slow_tier
class TestBuggyUnderInductor(TestBuggy):
    runners = ("unittest",)
    env = ENV | {"TORCHTESTKIT_COMPILE_BACKEND": "inductor"}


@slow_tier
class TestACorruptingBackend(Corpus):
    env = ENV | {"TORCHTESTKIT_COMPILE": "only", "TORCHTESTKIT_COMPILE_BACKEND": "corrupting"}
    arguments = {
        runner: ["-k", "test_value", *names]
        for runner, names in selecting("backends", "correct").items()
    }

    def test_every_check_of_a_value_fails(self):
        for run in self.runs:
            unnoticed = [k for k, v in twins(run).items() if v not in ("failure", "error")]
            self.assertEqual(len(twins(run)), FILES["correct.py"].count("def test_value"))
            self.assertEqual(unnoticed, [], run)
