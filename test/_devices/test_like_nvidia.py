"""What NVIDIA's driver, nccl, cuDNN and inductor do to a run, each imitated or read."""

import os
import unittest
from pathlib import Path
from unittest import mock

import torch

from test._devices.support import needs_sim
from test.support import Scenario, imitating, linux_only, slow_tier
from torchtestkit import UsageError
from torchtestkit._compile import backends, dynamo
from torchtestkit._devices import KNOWN
from torchtestkit._numerics import precision
from torchtestkit._ranks.child import rendezvous
from torchtestkit._ranks.parent import sharing
from torchtestkit._ranks.protocol.job import Group


@slow_tier
@linux_only
class TestARun(Scenario):
    env = imitating("like_nvml") | {"TORCHTESTKIT_START_METHOD": "fork"}
    source = """
        COUNT, IMPORTER = torch.cuda.device_count(), os.getpid()

        class Ranks(MultiProcessTestCase):
            def test_forked(self):
                self.assertNotEqual(os.getpid(), IMPORTER)

            def test_share_inductors_workers(self):
                from torch._inductor import config
                self.assertEqual(config.compile_threads, torch.get_num_threads())

            def test_meet_in_a_file(self):
                store = dist.distributed_c10d._get_default_store()
                while isinstance(store, dist.PrefixStore): store = store.underlying_store
                self.assertIsInstance(store, dist.FileStore)

            def test_may_use_the_master_port_themselves(self):
                store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
                store.set(str(self.rank), "here")
                self.assertEqual(store.get(str(1 - self.rank)), b"here")

        def conv2d(x, weight):
            # cuDNN rounds float32 inputs to 10 bits while this flag is on, as it is by default.
            if torch.backends.cudnn.allow_tf32 and x.dtype == torch.float32:
                x, weight = (t + (t.half().float() - t).detach() for t in (x, weight))
            return torch.nn.functional.conv2d(x, weight)

        @never_compile("is about eager kernels")
        class Convolution(OperatorTestCase):
            op, reference = conv2d, torch.nn.functional.conv2d

            def samples(self, device, dtype):
                yield self.make_tensor(1, 4, 5, 5), self.make_tensor(2, 4, 3, 3)

            def test_the_users_own_sees_torchs_defaults(self):
                (x, weight), = self.samples(self.device, self.dtype)
                self.assertNotEqual(conv2d(x, weight), self.reference(x, weight))
    """

    def test_a_drivers_thread_does_not_stop_forking(self):
        self.check("RanksCPU.test_forked_cpu", "pass")

    def test_ranks_share_out_inductors_workers(self):
        self.check("RanksCPU.test_share_inductors_workers_cpu", "pass")

    def test_ranks_meet_in_a_file_and_the_port_still_answers(self):
        self.check("RanksCPU.test_meet_in_a_file_cpu", "pass")
        self.check("RanksCPU.test_may_use_the_master_port_themselves_cpu", "pass")

    def test_tf32_is_off_in_the_suites_comparisons_alone(self):
        for name in ("matches_reference", "gradients", "the_users_own_sees_torchs_defaults"):
            self.check(f"ConvolutionCPU.test_{name}_cpu", "pass")


@needs_sim
@linux_only
@slow_tier
class TestAForkThatOnlyACanaryShowsToBeSpoilt(Scenario):
    env = {"TORCHTESTKIT_DEVICES": "sim", "TORCHTESTKIT_START_METHOD": "auto"}
    source = """
        # After a backward pass on a machine with a GPU, autograd refuses to work in a fork: see
        # `track_bad_autograd_forks` in torch's engine.cpp. No device shows as initialised.
        def backward(*args, real=torch.autograd.backward, pid=os.getpid(), **options):
            if os.getpid() != pid:
                raise RuntimeError("Unable to handle autograd's threading with fork")
            real(*args, **options)
        torch.autograd.backward = backward

        class T(DeviceTestCase):
            @isolated
            def test_it(self):
                self.make_tensor((), requires_grad=True).backward()
                self.fail("This shows the kit's warning, which a pass would hide.")
    """

    def test_ranks_are_fresh_interpreters(self):
        self.check("TSIM.test_it_sim", "failure", "This shows")
        self.assertIn("makes sim unusable after a fork", self.runs[0].output)


class TestFullPrecision(unittest.TestCase):
    def setUp(self):
        for switch in reversed(precision.switches()):
            self.addCleanup(switch.write, switch.read())

    def check(self):
        before = [switch.read() for switch in precision.switches()]
        with self.assertRaises(ZeroDivisionError), precision.full_precision():
            self.assertFalse(torch.backends.cudnn.allow_tf32)
            self.assertEqual(torch.get_float32_matmul_precision(), "highest")
            self.assertNotIn("tf32", [switch.read() for switch in precision.switches()])
            raise ZeroDivisionError
        self.assertEqual([switch.read() for switch in precision.switches()], before)

    def test_by_default(self):
        self.check()

    def test_after_the_older_switch(self):
        torch.set_float32_matmul_precision("medium")
        self.check()

    @unittest.skipUnless(hasattr(torch.backends, "fp32_precision"), "needs torch 2.9")
    def test_after_the_newer_switch(self):
        torch._C._set_fp32_precision_setter("generic", "all", "tf32")
        self.check()


class TestNccl(unittest.TestCase):
    def become_rank(self, **variables):
        group = mock.Mock(Group, device="cuda", backend="nccl", auto_init=True, world_size=2)
        group.configure_mock(host="", port=1, local_world_size=2, shared_dir="", local_rank=abs)
        with (
            mock.patch.dict(os.environ, variables, clear=True),
            mock.patch.multiple(torch.cuda, device_count=lambda: 2, set_device=mock.DEFAULT),
            mock.patch.object(rendezvous, "_wrap_handlers"),
            mock.patch.object(torch.distributed, "init_process_group") as self.init,
        ):
            self.assertEqual(rendezvous.become_rank(group, 1).device, "cuda:1")
            return dict(os.environ)

    def test_no_device_is_bound_since_every_rank_would_have_to_join_each_subgroup(self):
        # `_new_process_group_helper` splits a communicator if the default group has a device.
        self.become_rank()
        self.assertIsNone(self.init.call_args.kwargs.get("device_id"))

    def test_the_watchdog_leaves_a_device_assert_to_the_test(self):
        name = "TORCH_NCCL_RETHROW_CUDA_ERRORS"
        header = Path(torch.__path__[0], "include/torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp")
        if header.exists():
            self.assertIn(name, header.read_text("utf-8"))
        self.assertEqual(self.become_rank()[name], "0")
        self.assertEqual(self.become_rank(**{name: "1"})[name], "1")


class TestInductor(unittest.TestCase):
    def test_cuda_without_triton_is_one_error(self):
        self.assertIsInstance(dynamo.has_triton(), bool)
        with (
            mock.patch.dict(backends._told, clear=True),
            mock.patch.object(backends, "backend_for", lambda device: "inductor"),
            mock.patch("torch.utils._triton.has_triton", lambda: False),
        ):
            self.assertRaisesRegex(UsageError, "needs triton", backends.require, "cuda", "first")
            self.assertRaisesRegex(unittest.SkipTest, "first", backends.require, "cuda", "second")

    def test_a_number_of_workers_that_the_user_has_set_stands(self):
        with mock.patch.dict(os.environ, TORCHINDUCTOR_COMPILE_THREADS="7"):
            dynamo.limit_workers(1)
            self.assertEqual(os.environ["TORCHINDUCTOR_COMPILE_THREADS"], "7")


class TestRocm(unittest.TestCase):
    def test_the_rotation_is_what_torch_then_sees(self):
        cases = [
            ({}, [2, 3, 0, 1]),
            ({"HIP_VISIBLE_DEVICES": "4,5,6,7"}, [6, 7, 4, 5]),
            ({"CUDA_VISIBLE_DEVICES": "4,5,6,7"}, [6, 7, 4, 5]),
            ({"HIP_VISIBLE_DEVICES": "4,5,6,7", "CUDA_VISIBLE_DEVICES": "0,1,2,3"}, [6, 7, 4, 5]),
            ({"ROCR_VISIBLE_DEVICES": "4,5,6,7"}, [2, 3, 0, 1]),  # HIP counts within these.
        ]
        for given, seen in cases:
            with (
                self.subTest(given),
                mock.patch.dict(os.environ, given, PYTEST_XDIST_WORKER="gw1", clear=True),
                mock.patch.object(torch.version, "hip", "7.0"),
                mock.patch.object(torch.cuda, "device_count", lambda: 4),
            ):
                os.environ.update(sharing.visible_devices(KNOWN["cuda"], 2))
                self.assertEqual(torch.cuda._parse_visible_devices(), seen)
