"""What only a real GPU can show. Every test here is a visible skip without one."""

import os
import unittest

import torch

from test.support import Scenario, slow_tier

CUDA = {"TORCHTESTKIT_DEVICES": "cuda"}


def needs_gpus(count):
    found = torch.cuda.device_count()
    return unittest.skipIf(found < count, f"needs {count} CUDA device(s); found {found}")


class OnAGpu(Scenario):
    env = CUDA


ASSERTS = """
    class T({base}):
        {attributes}
        def test_1(self): self.assertEqual(torch.ones(2, device="cuda").sum(), 2)
        def test_2(self): torch.ones(3, device="cuda")[torch.tensor([7], device="cuda")]
        def test_3(self): self.assertEqual(torch.ones(2, device="cuda").sum(), 2)
"""


@needs_gpus(1)
@slow_tier
class TestAnAssertStopsATestCase(OnAGpu):
    source = ASSERTS.format(base="TestCase", attributes="")
    prefix, suffix = "T.test_", ""

    def test_the_culprit_fails_and_the_rest_do_not_run(self):
        self.check_all(self.prefix, {f"1{self.suffix}": "pass", f"2{self.suffix}": "error"})
        for run in self.runs:
            self.assertEqual(run.status, 1, run)
            self.assertIn("1 test did not run", run.output)


class TestAnAssertStopsADeviceTestCase(TestAnAssertStopsATestCase):
    source = ASSERTS.format(base="DeviceTestCase", attributes="")
    prefix, suffix = "TCUDA.test_", "_cuda"


@needs_gpus(1)
@slow_tier
class TestAnAssertCostsRanksOneTest(OnAGpu):
    source = ASSERTS.format(base="MultiProcessTestCase", attributes="world_size = 1")

    def test_the_rest_run(self):
        self.check_all("TCUDA.test_", {"1_cuda": "pass", "2_cuda": "error", "3_cuda": "pass"})


class TestAnAssertCostsOneTestWhereTheProcessIsReplaced(TestAnAssertCostsRanksOneTest):
    source = ASSERTS.format(base="DeviceTestCase", attributes="")
    runners = ("run", "xdist")


@needs_gpus(1)
class TestMemory(OnAGpu):
    env = CUDA | {"TORCHTESTKIT_LEAK_CHECK": "1"}
    source = """
        kept = []

        class T(DeviceTestCase):
            def test_1_first_matmul(self): self.make_tensor(64, 64) @ self.make_tensor(64, 64)
            def test_2_leaks(self): kept.append(self.make_tensor(128))

            @isolated
            def test_3_expects_an_assert(self, device):
                with self.assertDeviceAssert():
                    torch.ones(3, device=device)[torch.tensor([7], device=device)]
    """

    def test_a_workspace_is_no_leak_and_a_tensor_is(self):
        self.check("TCUDA.test_1_first_matmul_cuda", "pass")
        self.check("TCUDA.test_2_leaks_cuda", "failure", "leaked 512 bytes on cuda")

    def test_an_expected_assert(self):
        self.check("TCUDA.test_3_expects_an_assert_cuda", "pass")


FORKING = """
    {top}

    class A(DeviceTestCase):
        def test_it(self): self.make_tensor(2).sum().item()

    class B(MultiProcessTestCase):
        world_size = 1

        def test_it(self, device):
            x = torch.ones((), device=device)
            dist.all_reduce(x)
            self.assertEqual([x, dist.get_backend()], [1, "nccl"])
"""


@needs_gpus(1)
class TestForkingBesideAParentThatUsesCuda(OnAGpu):
    source = FORKING.format(top="")
    env = CUDA | {"TORCHTESTKIT_START_METHOD": "fork"}

    def test_ranks_get_a_usable_device(self):
        self.check_all("", ["ACUDA.test_it_cuda", "BCUDA.test_it_cuda"])


class TestAModuleThatUsesCudaAtImport(TestForkingBesideAParentThatUsesCuda):
    source = FORKING.format(top="torch.ones(1, device='cuda')")
    env = CUDA


@needs_gpus(2)
class TestNccl(OnAGpu):
    source = """
        class T(MultiProcessTestCase):
            def test_1_own_devices(self, device):
                x = torch.ones((), device=device)
                dist.all_reduce(x)
                self.assertEqual([x, torch.cuda.current_device()], [2, self.rank])

            def test_2_fails_while_a_peer_waits(self, device):
                self.assertEqual(self.rank, 0)
                dist.barrier()

            def test_3_ddp(self, device):
                model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2).to(device))
                model(self.make_tensor(2, per_rank=True)).sum().backward()
                self.assertEqualAcrossRanks(model.module.weight.grad)

            @timeout(60)
            def test_4_local_subgroup(self, device):
                if self.rank == 0:
                    group = dist.new_group([0], use_local_synchronization=True)
                    dist.all_reduce(torch.ones((), device=device), group=group)
    """

    def test_collectives_and_a_failure(self):
        self.check("TCUDA.test_1_own_devices_cuda", "pass")
        self.check("TCUDA.test_2_fails_while_a_peer_waits_cuda", "failure", "rank 1")
        self.check("TCUDA.test_3_ddp_cuda", "pass")

    def test_a_subgroup_that_only_its_members_make(self):
        self.check("TCUDA.test_4_local_subgroup_cuda", "pass")


@needs_gpus(1)
class TestOneGpu(OnAGpu):
    env = CUDA | {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]}
    source = """
        import warnings

        class Nccl(MultiProcessTestCase):
            @world_sizes(1, 2)
            def test_barrier(self):
                warnings.simplefilter("error", append=True)
                dist.barrier()

            @world_sizes(1)
            def test_expected_assert(self, device):
                x = torch.ones(3, device=device)
                with self.assertDeviceAssert():
                    dist.all_reduce(x[torch.tensor([7], device=device)])
                time.sleep(1)  # nccl's watchdog has had time to see the error.

        class Gloo(MultiProcessTestCase):
            backend, world_size = "gloo", 3

            def test_ddp(self, device):
                model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2).to(device))
                model(self.make_tensor(2, per_rank=True)).sum().backward()
                self.assertEqualAcrossRanks(model.module.weight.grad)
    """

    def test_nccl_has_one_rank_and_the_skip_says_what_else_to_do(self):
        self.check("NcclCUDA.test_barrier_cuda_ws1", "pass")
        self.check("NcclCUDA.test_barrier_cuda_ws2", "skip", "found 1", "gloo")

    def test_an_expected_assert_is_no_crash(self):
        self.check("NcclCUDA.test_expected_assert_cuda_ws1", "pass")

    def test_gloos_ranks_share_the_gpu(self):
        self.check("GlooCUDA.test_ddp_cuda", "pass")


@needs_gpus(1)
class TestState(OnAGpu):
    env = CUDA | {"TORCHTESTKIT_STRICT_STATE": "1"}
    source = """
        @dtypes(torch.float32)
        class A(OperatorTestCase):
            op = reference = torch.nn.functional.conv2d

            def samples(self, device, dtype):
                yield self.make_tensor(4, 32, 16, 16), self.make_tensor(32, 32, 3, 3)

        class B(DeviceTestCase):
            def test_defaults(self): self.assertTrue(torch.backends.cudnn.allow_tf32)
            def test_inductor(self): torch.compile(lambda x: x.sin() + 1)(self.make_tensor(8))

            def test_attention(self):
                q = self.make_tensor(1, 2, 8, 16).half()
                torch.nn.functional.scaled_dot_product_attention(q, q, q)
    """

    def test_a_convolution_is_right_and_nothing_is_blamed_for_what_torch_sets(self):
        self.check("ACUDA.test_matches_reference_cuda_float32", "pass")
        self.check_all("BCUDA.test_", ["defaults_cuda", "inductor_cuda", "attention_cuda"])
        for run in self.runs:
            self.assertEqual(run.status, 0, run)
