"""`torchtestkit.assertions` has the kit's methods as functions, even where no kit test runs."""

import inspect
import unittest

import expecttest
import torch

from test.support import Project, needs, slow_tier
from torchtestkit import MultiProcessTestCase, assertions


class TestFunctions(unittest.TestCase):
    def test_every_assertion_of_the_kit_is_there(self):
        added = set(dir(MultiProcessTestCase)) - set(dir(expecttest.TestCase))
        self.assertLessEqual(
            {name for name in added if name.startswith("assert")}, set(dir(assertions))
        )

    def test_they_work_outside_the_engine(self):
        x = assertions.make_tensor(2, low=1, high=1)
        assertions.assertEqual(x, torch.ones(2))
        with self.assertRaisesRegex(AssertionError, "2 of 2 elements differ"):
            assertions.assertEqual(x, torch.zeros(2))

    def test_an_editor_shows_no_self(self):
        self.assertEqual(next(iter(inspect.signature(assertions.assertEqual).parameters)), "actual")

    @slow_tier
    @needs("pytest")
    def test_an_inline_expectation_is_accepted_at_the_callers_line(self):
        source = """
            from torchtestkit.assertions import assertExpectedInline

            @parametrize("n", [1, 2])
            def test_it(n):
                assertExpectedInline("new", "old")
        """
        with Project(source) as project:
            run = project.run("pytest", env={"EXPECTTEST_ACCEPT": "1"})
            self.assertNotIn("old", (project.path / "test_sample.py").read_text(), run)
