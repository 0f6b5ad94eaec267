"""What a migrated class defines for itself is never silently dropped."""

from test.support import Scenario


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
