"""The docs' examples, and the package as it is installed."""

import re
import shutil
import subprocess
import sys
import unittest

from test.support import ROOT, Project, run_all, slow_tier


class TestDocs(unittest.TestCase):
    def test_every_python_example_passes(self):
        files = {
            f"test_{page.stem.lower()}_{n}.py": code
            for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
            for n, code in enumerate(
                re.findall(r"(?s)```python\n(.*?)```", page.read_text("utf-8"))
            )
        }
        for run in run_all(None, files=files):
            self.assertEqual(run.status, 0, run)
            self.assertEqual(run.verdicts["TestNormCPU.test_unit_rms_width_8_cpu_float32"], "pass")
            self.assertEqual(run.verdicts["TestSumCPU.test_all_reduce_cpu_ws4"], "pass")


@slow_tier
class TestInstalled(unittest.TestCase):
    def check(self, requirement):
        with Project() as project:
            shutil.copytree(ROOT / "examples", project.path, dirs_exist_ok=True)
            site = project.path / "site"
            install = ["-m", "pip", "install", "--no-deps", "--target", str(site), requirement]
            self.assertEqual(project.command(install).status, 0)
            self.assertTrue((site / "torchtestkit/py.typed").exists())
            env = {"PYTHONPATH": str(site), "PYTORCH_TEST_WITH_SLOW": "1"}
            where = project.command(["-c", "import torchtestkit as k; print(k.__file__)"], env)
            self.assertIn(str(site), where.output)
            run = project.command(["-m", "unittest"], env)
        self.assertRegex(run.output, r"Ran \d\d+ tests in .*\n\nOK( \(skipped=\d+\))?\n")

    def test_from_a_wheel(self):
        with Project() as dist:
            build = [sys.executable, "-m", "build", "--outdir", dist.path, ROOT]
            subprocess.run(build, check=True, capture_output=True)
            self.check(str(next(dist.path.glob("*.whl"))))

    def test_from_a_git_url(self):
        self.check(f"git+{ROOT.as_uri()}")
