"""Bands around a CUDA and a Triton kernel, each right and with planted overruns."""

import unittest

import torch

from test.gpu.test_cuda import OnAGpu, needs_gpus
from test.support import needs

SUITES = """
    class TestRight(KernelTestCase):
        differentiable = False

        def op(x): return twice(x, 0, 0)
        def reference(x): return x * 2
        def samples(self, device, dtype): yield (self.make_tensor(100),)

    class TestWritesPast(TestRight):
        def op(x): return twice(x, 0, 3)

    class TestReadsPast(TestRight):
        def op(x): return twice(x, 2, 0)
"""
CUDA = '''
    # torch compiles this at run time with NVRTC, so no nvcc is needed.
    kernel = functools.cache(lambda: torch.cuda._compile_kernel("""
        extern "C" __global__ void twice(const float* x, float* out, int n, int shift, int extra) {
          int i = blockIdx.x * blockDim.x + threadIdx.x;
          if (i < n + extra) out[i] = i < n ? 2 * x[i + shift] : 0;
        }""", "twice"))

    @torch.library.custom_op("gpu_kernels::twice", mutates_args=())
    def twice(x: torch.Tensor, shift: int, extra: int) -> torch.Tensor:
        x, size = x.contiguous(), x.numel()
        out = torch.empty_like(x)
        kernel()(grid=(size // 128 + 1, 1, 1), block=(128, 1, 1), args=[x, out, size, shift, extra])
        return out
'''
TRITON = """
    import triton
    import triton.language as tl

    @triton.jit
    def kernel(x, out, n, shift, extra, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + i, 2 * tl.load(x + i + shift, mask=i < n, other=0), mask=i < n + extra)

    def twice(x, shift, extra):
        x, size = x.contiguous(), x.numel()
        out = torch.empty_like(x)
        kernel[(size // 128 + 1,)](x, out, size, shift, extra, BLOCK=128)
        return out
"""


class Overruns:
    runners = ("unittest",)
    # The other tests would run the overruns with no bands around them.
    arguments = {"unittest": ["-k", "stays_in_bounds", "-k", "TestRightCUDA.test_edge"]}

    def test_the_right_kernel_passes(self):
        names = ["stays_in_bounds_cuda", "edge_sizes_cuda", "edge_values_cuda"]
        self.check_all("TestRightCUDA.test_", names)

    def test_overruns_are_named(self):
        test = "CUDA.test_stays_in_bounds_cuda"
        self.check(f"TestWritesPast{test}", "failure", "output: a write 3 elements past its end")
        self.check(f"TestReadsPast{test}", "failure", "args[0]: a read 2 elements past its end")


@needs_gpus(1)
@unittest.skipUnless(hasattr(torch.cuda, "_compile_kernel"), "needs torch.cuda._compile_kernel")
class TestCuda(Overruns, OnAGpu):
    source = CUDA + SUITES


@needs_gpus(1)
@needs("triton")
class TestTriton(Overruns, OnAGpu):
    source = TRITON + SUITES
