"""Leaked device memory and global state, and an expected device-side assert, on `sim`."""

from test._devices.support import WITH_SIM, needs_sim
from test.support import Scenario, by_tier


@needs_sim
class TestLeakCheck(Scenario):
    runners = by_tier("pytest", "unittest")
    env = WITH_SIM | {"TORCHTESTKIT_LEAK_CHECK": "1"}
    source = """
        import gc

        kept = []
        gc.disable()
        gc.callbacks.append(lambda phase, info: log("collected") if phase == "start" else None)

        def garbage(size):
            cycle = [torch.ones(size, device="sim")]
            cycle.append(cycle)

        @devices("sim")
        class T(DeviceTestCase):
            def test_0_clean(self, device):
                self.assertEqual(torch.ones(4, device=device).sum(), 4)

            def test_1_clean(self): log("so far")

            def test_2_garbage_and_attributes(self, device):
                self.x = torch.ones(4, device=device)
                garbage(128)

            def test_3_fails(self, device):
                x = torch.ones(4, device=device)
                garbage(4096)
                self.fail("for its own reason")

            def test_4_leaks_less_than_that_garbage(self, device):
                gc.collect()
                kept.append(torch.ones(128, device=device))

            def test_5_other_index(self): kept.append(torch.ones(256, device="sim:1"))

            def test_6_clean(self): pass

        @devices("sim")
        class Ranks(MultiProcessTestCase):
            def test_clean(self, device):
                model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2).to(device))
                model(self.make_tensor(2)).sum().backward()

            def test_leaks(self):
                kept.extend([self.make_tensor(128)] * self.rank)
    """

    def test_a_leak_names_the_test_and_the_bytes(self):
        name = "test_4_leaks_less_than_that_garbage_sim"
        self.check(f"TSIM.{name}", "failure", f"{name} leaked 512 bytes on sim")
        self.check("TSIM.test_5_other_index_sim", "failure", "1,024 bytes")
        self.check("RanksSIM.test_leaks_sim", "failure", "rank 1: ", "512 bytes")

    def test_nothing_else_is_one(self):
        for name in ("0_clean", "2_garbage_and_attributes", "6_clean"):
            self.check(f"TSIM.test_{name}_sim", "pass")
        self.check("TSIM.test_3_fails_sim", "failure", "own reason", absent=["leaked"])
        self.check("RanksSIM.test_clean_sim", "pass")

    def test_it_collects_only_on_suspicion(self):
        log = self.under("pytest").log  # pytest runs the classes in the order of the file.
        self.assertEqual(log[0], "so far")


class TestOnCpuAlone(Scenario):
    runners = by_tier("pytest", "unittest")
    env = {"TORCHTESTKIT_LEAK_CHECK": "1", "TORCHTESTKIT_STRICT_STATE": "1"}
    source = """
        class T(TestCase):
            def test_1_leaks(self):
                torch.set_default_dtype(torch.float64)
                os.environ["LEAKED"] = "yes"

            def test_2_clean(self):
                self.assertEqual(torch.get_default_dtype(), torch.float32)
                torch.set_float32_matmul_precision(torch.get_float32_matmul_precision())
                torch.set_default_device(torch.get_default_device())
                with mock.patch.dict(os.environ, A="b"), torch.autocast("cpu"), torch.no_grad():
                    torch.compile(torch.sin, backend="eager")(torch.ones(1))

            @isolated
            def test_3_isolated(self): torch.set_num_threads(7)
    """
    arguments = {"pytest": ["-s"]}

    def test_the_leak_check_says_once_that_it_cannot_count(self):
        run = self.under("pytest")
        self.assertEqual(run.output.count("cpu has no allocator count"), 1, run)

    def test_strict_state_names_each_setting_and_both_values(self):
        self.check(
            "T.test_1_leaks",
            "failure",
            "the default dtype was torch.float32, and was left as torch.float64",
            "os.environ['LEAKED'] was None, and was left as 'yes'",
        )
        self.check("T.test_2_clean", "pass")
        self.check("T.test_3_isolated", "pass")


@needs_sim
class TestAssertions(Scenario):
    env = WITH_SIM
    source = """
        from hypothesis import given, strategies as st

        def lookup(device, index):
            return torch.ones(3, device=device)[torch.tensor([index], device=device)]

        class Leaks(DeviceTestCase):
            def test_none(self):
                with self.assertNoLeaks():
                    self.make_tensor(128).sum()

            def test_some(self):
                with self.assertNoLeaks():
                    x = self.make_tensor(128)

            def test_goes_on(self):
                with self.assertNoLeaks():
                    pass
                self.fail("after the block")

        @isolated
        class Asserts(DeviceTestCase):
            def test_trips(self, device):
                with self.assertDeviceAssert():
                    lookup(device, 7)

            def test_surfaces_in_the_block(self, device):
                with self.assertDeviceAssert():
                    lookup(device, 7).item()

            def test_none(self, device):
                with self.assertDeviceAssert():
                    lookup(device, 0)

            @devices("sim")
            def test_another_error(self, device):
                with self.assertDeviceAssert():
                    lookup(device, 0) @ torch.ones(2, device=device)

            @devices("sim")
            def test_before_the_block(self, device):
                lookup(device, 7)
                with self.assertDeviceAssert():
                    pass

            @devices("sim")
            @given(index=st.integers(0, 1000))
            def test_under_given(self, device, index): lookup(device, index)

        class NotIsolated(TestCase):
            def test_it(self): self.assertDeviceAssert()
    """

    def test_no_leaks(self):
        verdicts = {"none_sim": "pass", "some_sim": "failure", "goes_on_sim": "failure"}
        self.check_all("LeaksSIM.test_", verdicts)
        self.check("LeaksCPU.test_some_cpu", "skip", "no allocator count")
        self.check("LeaksCPU.test_goes_on_cpu", "failure", "after the block")

    def test_an_expected_assert_passes(self):
        for device in ("cpu", "sim"):
            for name in ("trips", "surfaces_in_the_block"):
                self.check(f"Asserts{device.upper()}.test_{name}_{device}", "pass")
            self.check(f"Asserts{device.upper()}.test_none_{device}", "failure", "tripped no")

    def test_nothing_else_does(self):
        self.check("AssertsSIM.test_another_error_sim", "error", "RuntimeError")
        self.check("AssertsSIM.test_before_the_block_sim", "error", "unusable")
        self.check("NotIsolated.test_it", "error", "Add @isolated")

    def test_hypothesis_blames_the_example_that_killed_the_device(self):
        self.check("AssertsSIM.test_under_given_sim", "failure", "not shrunk", absent=["index=0\n"])
