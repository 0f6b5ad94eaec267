"""The kit gives the same verdicts with the most used plugins installed, and they go on working."""

import json
import unittest

from test._ci.journals import command
from test.support import WITH_OTHERS, Project, by_tier, needs_others, slow_tier

SOURCE = """
    import asyncio, pathlib, pytest

    def first_try(name):
        flag = pathlib.Path(name)
        return not flag.exists() and not flag.touch()

    class D(DeviceTestCase):
        @pytest.fixture(autouse=True)
        def mocked(self, mocker): self.getlogin = mocker.patch("os.getlogin", return_value="me")

        @dtypes(torch.float32, torch.float64)
        def test_passes(self, device): self.assertEqual(os.getlogin(), os.environ["WHO"])
        def test_fails(self): self.fail("always")
        def test_flaky(self):
            self.assertFalse(hasattr(self, "left"))
            self.left = True
            assert not first_try("here"), "unlucky"
        @timeout(1)
        def test_our_timeout(self): time.sleep(100)
        @timeout(100)
        @pytest.mark.timeout(1, func_only=True)  # Or its timer covers the first attempt alone.
        def test_their_timeout(self): time.sleep(100)

    class R(MultiProcessTestCase):
        def test_flaky(self): assert not (self.rank and first_try("rank")), "unlucky"

    class A(TestCase, unittest.IsolatedAsyncioTestCase):
        async def test_awaits(self): await asyncio.sleep(0)

    async def test_not_the_kits(): await asyncio.sleep(0)
"""
INI = """
    [pytest]
    asyncio_mode = auto
    asyncio_default_fixture_loop_scope = function
    timeout = 200
    env = WHO=me
    filterwarnings = error::pytest.PytestWarning
"""
PLUGINS = "anyio asyncio cov env html metadata mock randomly rerunfailures timeout xdist"
OPTIONS = "--reruns=1 --cov=. --html=page.html --self-contained-html --ttk-report=out"


@needs_others
class TestWithOtherPlugins(unittest.TestCase):
    def test_verdicts_and_the_journal(self):
        for runner in by_tier("pytest", "xdist"):
            with self.subTest(runner), Project(SOURCE, {"pytest.ini": INI}) as project:
                options = OPTIONS.split() + ["-n2"] * (runner == "xdist")
                self.check(project, project.command(["-m", "pytest", *options], WITH_OTHERS))

    def check(self, project, run):
        (loaded,) = [line for line in run.output.splitlines() if line.startswith("plugins: ")]
        for name in PLUGINS.split():
            self.assertIn(f" {name}-", loaded)
        self.assertRegex(run.output, r"3 failed, 6 passed.* 5 rerun", run)
        self.assertNotIn("timeout of 100 s", run.output)
        self.assertIn("test_flaky_cpu", (project.path / "page.html").read_text(encoding="utf-8"))

        (journal,) = (project.path / "out").iterdir()
        records = [r for r in map(json.loads, journal.read_text().splitlines()) if "finish" in r]
        found = {r["finish"].removeprefix("test_sample."): r for r in records}
        self.assertEqual(len(found), len(records))
        failed = {name for name, record in found.items() if record["verdict"] != "pass"}
        names = "fails", "our_timeout", "their_timeout"
        self.assertEqual(failed, {f"DCPU.test_{name}_cpu" for name in names})
        for name in ("DCPU.test_flaky_cpu", "RCPU.test_flaky_cpu"):
            self.assertEqual(found[name]["attempts"], 2)
            self.assertIn("unlucky", found[name]["flaky"][0]["message"])
        self.assertNotIn("flaky", found["DCPU.test_fails_cpu"])

    @slow_tier
    def test_a_run_whose_only_failure_was_flaky_is_green(self):
        with Project(SOURCE, {"pytest.ini": INI}) as project:
            options = "--reruns=1", "--ttk-report=out", "test_sample.py::D::test_flaky"
            run = project.command(["-m", "pytest", *options], WITH_OTHERS)
            status, text = command("report", project.path / "out")[:2]
        self.assertEqual((run.status, status), (0, 0), f"{text}\n{run}")
        self.assertRegex(text, r"Flaky \(1\)\n +test_sample.DCPU.test_flaky_cpu: .*unlucky")
