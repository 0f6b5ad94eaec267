"""Runs the tests of a suite in this process, where many can share one start of torch."""

import contextlib
import io
import unittest
import warnings
from unittest import mock

import torch

from test.support import SLOW
from torchtestkit._compile import backends
from torchtestkit._execution.guards import seed as seed_guard
from torchtestkit._numerics.seeds import seed_all


def rules_of(base):
    return [name.removeprefix("test_") for name in vars(base) if name.startswith("test_")]


def outcome(suite, rule, dtype=None, *, seed=0):
    """Returns the verdict of one test on the CPU, and its text. It is compiled with aot_eager."""
    name = f"test_{rule}_cpu" + (f"_{str(dtype).removeprefix('torch.')}" if dtype else "")
    result, threads = unittest.TestResult(), torch.get_num_threads()
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(backends, "backend_for", lambda device: "aot_eager"))
        stack.enter_context(mock.patch.object(seed_guard, "seed_all", lambda _: seed_all(seed)))
        stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
        stack.enter_context(warnings.catch_warnings(record=True))
        stack.callback(torch.set_num_threads, threads)
        torch.set_num_threads(1)  # Tiny tensors lose much to threads on a busy machine.
        suite(name).run(result)
    assert result.testsRun == 1, name
    for verdict in ("errors", "failures", "skipped"):
        if found := getattr(result, verdict):
            return {"skipped": "skip"}.get(verdict, verdict.removesuffix("s")), found[0][1]
    return "pass", ""


class InProcess(unittest.TestCase):
    def check(self, suite, rule, verdict, *texts, dtype=None, seed=0):
        found, text = outcome(suite, rule, dtype, seed=seed)
        self.assertIn(found, verdict.split(" or "), f"{suite.__name__}, {rule}: {text}")
        for each in texts:
            self.assertIn(each, text)
        return text

    def check_planted(self, file, seed=0):
        """Each planted bug fails its own test, which states the rule and says how to mend it."""
        for name, (rule, texts, dtype) in file.PLANTED.items():
            if not SLOW and ("compil" in rule or "export" in rule):
                continue  # Each takes seconds.
            with self.subTest(name, seed=seed):
                words = "The rule: ", "To mend it: ", f'exemptions = {{"{rule}"', *texts
                suite = getattr(file, name)
                self.check(suite, rule, "failure or error", *words, dtype=dtype, seed=seed)
