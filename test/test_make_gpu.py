"""The command behind `make gpu`, as far as it can be seen with no GPU."""

import contextlib
import io
import unittest

from test.gpu.__main__ import Session, Step, steps
from test.support import ROOT, Project


class TestMakeGpu(unittest.TestCase):
    def test_it_fails_with_no_gpu(self):
        with Project() as project:
            hidden = {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": str(ROOT)}
            run = project.command(["-m", "test.gpu"], hidden)
        self.assertEqual(run.status, 1, run)
        self.assertIn("finds no real GPU", run.output)

    def test_the_steps_begin_with_doctor_and_leave_out_no_file(self):
        names = [step.name for step in steps()]
        self.assertEqual(names[0], "doctor")
        self.assertRegex(names[1], r"^test_cuda\.")
        for file in [*ROOT.glob("test/gpu/test_*.py"), *ROOT.glob("examples/test_*.py")]:
            self.assertIn(file.stem, {part for name in names for part in name.split(".")})

    def test_a_step_that_fails_or_is_cut_off_fails_the_run(self):
        codes = {"a": "print('fine')", "b": "1 / 0", "c": "__import__('time').sleep(99)", "d": ""}
        each = [Step(name, ("-c", code)) for name, code in codes.items()]
        with Project() as project, contextlib.redirect_stdout(io.StringIO()):
            self.assertTrue(Session(project.path, 60, {}).run(each[:1], at_once=1))
            self.assertFalse(Session(project.path, 3, {}).run(each, at_once=1))
            summary = (project.path / "summary.txt").read_text()
        pattern = r"(?s)ok +a.*fine.*FAILED +b.*ZeroDivision.*OUT OF TIME +c.*NOT RUN +d.*1 of 4"
        self.assertRegex(summary, pattern)
