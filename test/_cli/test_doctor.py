"""`doctor` passes where the kit keeps its promises, and fails each line whose promise is broken."""

import json
import signal
import unittest

from test._devices.support import needs_sim
from test.imitations.broken_promises import BREAKS
from test.support import Project, imitating, linux_only, slow_tier, wait_until

DOCTOR = ["-m", "torchtestkit", "doctor"]
QUICK = {"TORCHTESTKIT_COMPILE_BACKEND": "aot_eager"}
ON_SIM = {"TORCHTESTKIT_DEVICES": "sim"}


class Examined(unittest.TestCase):
    def examine(self, *promises, env=None):
        """Returns each finding's status, having checked that the command left nothing behind."""
        with Project(files={"tmp/kept": ""}) as project:
            temporary = {"TMPDIR": str(project.path / "tmp")}
            run = project.command([*DOCTOR, "--json", *promises], QUICK | temporary | (env or {}))
            self.assertCountEqual(
                [path.name for path in project.path.rglob("*")], ["tmp", "kept", "log.txt"]
            )
        self.report = json.loads(run.output[run.output.index("{\n") :])
        self.findings = {(f["device"], f["promise"]): f for f in self.report["findings"]}
        statuses = {key: finding["status"] for key, finding in self.findings.items()}
        self.assertEqual(run.status, int("failed" in statuses.values()), run)
        self.assertEqual(self.report["ok"], not run.status)
        return statuses

    def check_broken(self, *promises):
        env = imitating("broken_promises") | ON_SIM | {"BREAK": " ".join(promises)}
        statuses = self.examine(*promises, env=env | {"TORCHTESTKIT_START_METHOD": "auto"})
        self.assertEqual(statuses, {("sim", name): "failed" for name in promises}, self.report)
        for finding in self.findings.values():
            self.assertTrue(finding["advice"] and finding["seen"])
            self.assertNotIn("ImportError", finding["output"])  # The probe itself did run.
            self.assertNotIn("sitecustomize", finding["output"])


class TestItsLines(Examined):
    def test_what_was_seen_and_what_was_not_tried_whatever_the_projects_switches(self):
        files = {"pyproject.toml": '[tool.torchtestkit]\ncompile = "only"\nmax-world-size = 1\n'}
        with Project(files=files) as project:
            chosen = ["variants", "leak", "timeout", "collective", "deadlock"]
            run = project.command([*DOCTOR, *chosen], {"PYTORCH_TEST_SKIP_FAST": "1"})
        self.assertEqual(run.status, 0, run)
        self.assertRegex(run.output, r"\nok +variants +cpu: one test passed as 3 variants")
        self.assertRegex(run.output, r"\nnot tried +leak +cpu: cpu does not count its memory")
        self.assertRegex(run.output, r"\nok +collective +cpu: .* gloo on 2 ranks")
        self.assertIn("\n4 ok, 0 failed, 1 not tried, in ", run.output)

    @slow_tier
    def test_a_failure_says_what_to_do(self):
        with Project() as project:
            run = project.command([*DOCTOR, "compile"], {"CXX": "no-such-compiler"})
        self.assertEqual(run.status, 1, run)
        self.assertRegex(
            run.output, r"\nFAILED +compile +cpu: .*C\+\+ compiler.*To do: .*aot_eager"
        )

    @slow_tier
    def test_misuse(self):
        with Project() as project:
            typo = project.command([*DOCTOR, "dedlock"])
            absent = project.command(DOCTOR, {"TORCHTESTKIT_DEVICES": "xpu"})
        self.assertEqual((typo.status, absent.status), (2, 2))
        self.assertIn('Did you mean "deadlock"?', typo.output)
        self.assertIn("asks for xpu", absent.output)

    @slow_tier
    @linux_only
    def test_a_signal_leaves_nothing(self):
        for number in (signal.SIGINT, signal.SIGTERM):
            with Project(files={"tmp/kept": ""}) as project:
                folder = project.path / "tmp"
                command = [*DOCTOR, "kernel-timeout"]
                with project.start(command, {"TMPDIR": str(folder)}) as process:
                    self.assertTrue(wait_until(lambda: list(folder.glob("*/*/j/*"))))  # noqa: B023
                    process.send_signal(number)
                    self.assertEqual(process.wait(8), 128 + number)
                self.assertEqual([path.name for path in folder.iterdir()], ["kept"])


@needs_sim
class TestOnSim(Examined):
    @slow_tier
    def test_breaks_that_show_at_once(self):
        self.check_broken("variants", "precision", "leak", "device-assert")

    @slow_tier
    @linux_only
    def test_each_break_alone(self):
        for promise in BREAKS:
            with self.subTest(promise):
                self.check_broken(promise)

    @slow_tier
    def test_every_promise_is_kept_and_has_a_break(self):
        for method in ("auto", "spawn"):
            env = {"TORCHTESTKIT_DEVICES": "cpu,sim", "TORCHTESTKIT_START_METHOD": method}
            expected = {(device, name): "ok" for device in ("cpu", "sim") for name in BREAKS}
            expected |= dict.fromkeys([("cpu", "leak"), ("cpu", "device-assert")], "not tried")
            self.assertEqual(self.examine(env=env), expected, self.report)
            self.assertTrue(self.findings["sim", "leak"]["simulated"])


@slow_tier
@linux_only
class TestLikeWindows(Examined):
    def test_every_promise_is_kept(self):
        statuses = self.examine(env=imitating("like_windows"))
        self.assertEqual(list(statuses.values()).count("ok"), len(BREAKS) - 2, self.report)
