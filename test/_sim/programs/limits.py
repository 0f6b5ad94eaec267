"""What the simulator cannot do, however the test wraps it. Every test must be a skip."""

import contextlib
import subprocess
import threading
import unittest
from multiprocessing.reduction import ForkingPickler
from unittest import mock

import torch

from torchtestkit import TestCase, xfail


def sparse():
    return torch.eye(2).cuda().to_sparse()


class Swallowing:
    def test_except(self):
        with contextlib.suppress(Exception):
            sparse()

    def test_bare_except_and_then_a_failure(self):
        try:
            result = sparse()
        except BaseException:
            result = None
        self.assertIsNotNone(result)

    def test_assert_raises(self):
        self.assertRaises(Exception, sparse)  # noqa: B017

    def test_assert_raises_regex(self):
        self.assertRaisesRegex(Exception, "something else", sparse)

    def test_wrapped_in_another_error(self):
        try:
            sparse()
        except Exception as error:
            raise RuntimeError("The model failed.") from error

    def test_in_a_thread(self):
        (thread := threading.Thread(target=self.test_except)).start()
        thread.join()

    @unittest.expectedFailure
    def test_expected_to_fail(self):
        self.test_bare_except_and_then_a_failure()


class Plain(Swallowing, unittest.TestCase):
    def test_graphs(self):
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            pass

    def test_graphed_callables(self):
        torch.cuda.make_graphed_callables(torch.nn.ReLU(), (torch.ones(1).cuda(),))

    def test_triton(self):
        import triton

        @triton.jit
        def nothing(pointer):
            pass

        nothing[(1,)](torch.ones(1).cuda())

    def test_an_operator_that_only_cuda_has(self):
        x = torch.ones(1, 8, 1, 8).cuda().half()
        torch.ops.aten._flash_attention_forward(x, x, x, None, None, 8, 8, 0.0, False, False)

    def test_nvidias_tools(self):
        subprocess.run(["nvidia-smi"], env={"PATH": ""}, check=True)

    def test_an_extensions_kernel_beside_one_for_the_cpu(self):
        library = torch.library.Library("limits", "DEF")
        library.define("twice(Tensor x) -> Tensor")
        for key in ("CPU", "CUDA"):
            library.impl("twice", lambda x: x * 2, key)
        with mock.patch.object(torch.library, "_impls", set()):  # C++ leaves no trace there.
            torch.ops.limits.twice(torch.ones(1).cuda())

    def test_sharing_a_tensor(self):
        ForkingPickler.dumps(torch.ones(1).cuda())

    def test_profiling_the_gpu(self):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
            pass

    def test_starting_cudas_profiler(self):
        torch.cuda.profiler.start()

    def test_a_driver_of_cusolver(self):
        torch.linalg.svd(torch.eye(2).cuda(), driver="gesvd")

    def test_a_missing_call_inside_assert_raises(self):
        with self.assertRaisesRegex(AttributeError, "something else"):
            torch._C._cuda_of_a_later_release()

    def test_a_fourier_transform_of_halves(self):
        torch.fft.rfft(torch.ones(4).cuda().half())


class Kit(Swallowing, TestCase):
    @xfail("is wrong")
    def test_marked_as_failing(self):
        self.test_bare_except_and_then_a_failure()
