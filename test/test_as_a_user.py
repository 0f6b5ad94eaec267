"""The docs' examples, and the package as it is installed."""

import re
import shutil
import subprocess
import sys
import unittest

from test.support import ROOT, SLOW, Project, Run, needs, read_unittest, run_all, slow_tier


class TestDocs(unittest.TestCase):
    def test_every_python_example_passes(self):
        files = {
            f"test_{page.stem.lower()}_{n}.py": code
            for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
            for n, code in enumerate(
                re.findall(r"(?s)```python\n(.*?)```", page.read_text("utf-8"))
            )
        }
        read_unittest(shown := Run("the README", 0, (ROOT / "README.md").read_text("utf-8"), []))
        self.assertEqual(len(shown.verdicts), 3)
        backend = {"TORCHTESTKIT_COMPILE_BACKEND": "inductor" if SLOW else "aot_eager"}
        for run in run_all(None, files=files, env=backend):
            self.assertEqual(run.status, 0, run)
            self.assertEqual(shown.verdicts, {name: run.verdicts[name] for name in shown.verdicts})

    def test_every_link_leads_somewhere(self):
        for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
            for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
                with self.subTest(f"{page.name}: {path}#{anchor}"):
                    target = page.parent / path if path else page
                    self.assertTrue(target.exists())
                    if anchor:
                        headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
                        anchors = [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
                        self.assertIn(anchor, anchors)


@slow_tier
class TestInstalled(unittest.TestCase):
    def check(self, requirement, *examples):
        with Project() as project:
            shutil.copytree(ROOT / "examples", project.path, dirs_exist_ok=True)
            site = project.path / "site"
            install = ["-m", "pip", "install", "--no-deps", "--target", str(site), requirement]
            self.assertEqual(project.command(install).status, 0)
            self.assertTrue((site / "torchtestkit/py.typed").exists())
            env = {"PYTHONPATH": str(site), "PYTORCH_TEST_WITH_SLOW": "1"}
            where = project.command(["-c", "import torchtestkit as k; print(k.__file__)"], env)
            self.assertIn(str(site), where.output)
            run = project.command(["-m", "unittest", *examples], env)
            doctor = project.command(["-m", "torchtestkit", "doctor"], env)
        self.assertEqual(doctor.status, 0, doctor)
        self.assertRegex(run.output, r"Ran [1-9]\d* tests in .*\n\nOK( \(skipped=\d+\))?\n")

    @needs("twine")
    def test_from_a_wheel(self):
        with Project() as dist:
            build = [sys.executable, "-m", "build", "--outdir", dist.path, ROOT]
            subprocess.run(build, check=True, capture_output=True)
            built = list(dist.path.glob("torchtestkit-*"))
            self.assertCountEqual([path.suffix for path in built], [".gz", ".whl"])
            check = dist.command(["-m", "twine", "check", "--strict", *built])
            self.assertEqual(check.status, 0, check)
            self.check(str(next(dist.path.glob("*.whl"))))

    def test_from_a_git_url(self):
        self.check(f"git+{ROOT.as_uri()}", "test_ddp")
