"""What a migrated class defines for itself is never silently dropped."""

import unittest

from test.support import Project, Scenario

OLD = "from torch.testing._internal"


class TestInARun(Scenario):
    runners = ("unittest",)
    env = {"TORCHTESTKIT_KNOWN_FAILURES": "known.toml"}
    files = {"known.toml": '[[known]]\ntest = "*.Generic.test_it"\nreason = "is known"'}
    source = """
        from torchtestkit.compat import common_device_type, common_distributed, common_utils

        class Own(common_utils.TestCase):
            compiled, variant = True, "big"
            def test_it(self): self.assertTrue(self.compiled and self.variant == "big")

        class Hook(common_distributed.MultiProcessTestCase):
            world_size = 2
            def setUp(self):
                super().setUp()
                self._spawn_processes()
            def _check_return_codes(self, *args): self.fail()
            def test_it(self): pass

        class Generic(common_utils.TestCase):
            def test_it(self, device): self.fail()

        common_device_type.instantiate_device_type_tests(Generic, globals())
    """

    def test_attributes_are_kept_and_a_dead_hook_is_an_error(self):
        self.check("Own.test_it", "pass")
        self.check("Hook.test_it", "error", "_check_return_codes is never called")

    def test_a_known_failure_may_name_the_class_as_written(self):
        self.check("GenericCPU.test_it_cpu", "xfail")


class TestMigrate(unittest.TestCase):
    def test_files_that_would_break_are_left_whole(self):
        base = f"{OLD}.common_utils import TestCase\n"
        files = {
            "hook.py": f"{base}class A(TestCase):\n    def _start_processes(self): pass",
            "maker.py": f"{base}{OLD}.optests import generate_opcheck_tests",
            "lender.py": f"{base}class Base(TestCase): pass",
            "user.py": "from lender import Base\nclass B(Base):\n  def f(self): self.safeToDense()",
        }
        with Project(files=files) as project:
            run = project.command(["-m", "torchtestkit", "migrate", "."])
            after = {name: (project.path / name).read_text() for name in files}
        self.assertEqual(after, files, run)
        self.assertIn("4 left whole", run.output)
