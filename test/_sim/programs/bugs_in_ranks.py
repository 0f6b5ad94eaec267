"""Missing waits for collectives, and calls that NCCL refuses. Every test must fail."""

import torch
import torch.distributed as dist
from likeness import N, expect, gpu, ready, stall

from torchtestkit import MultiProcessTestCase, devices


@devices("cuda", "sim")
class MissingWaits(MultiProcessTestCase):
    def setUp(self):
        dist.all_reduce(ready(self.device))  # NCCL's first call blocks, to connect.
        if self.rank:  # A collective ends only when its last rank has joined.
            stall()

    def test_handle_is_dropped(self, device):
        x = ready(device)
        dist.all_reduce(x, async_op=True)  # First
        expect(x.clone(), 2)  # Then

    def test_the_other_work_is_waited_for(self, device):
        x, y = ready(device), ready(device)
        work = dist.all_reduce(x, async_op=True)
        dist.all_reduce(y, async_op=True)  # First
        work.wait()
        expect(y.clone(), 2)  # Then

    def test_input_is_changed(self, device):
        x, parts = ready(device), [ready(device), ready(device)]
        work = dist.all_gather(parts, x, async_op=True)  # First
        x.zero_()  # Then
        work.wait()
        expect(torch.cat(parts), 1)

    def test_wait_is_on_another_stream(self, device):
        x = ready(device)
        work = dist.all_reduce(x, async_op=True)  # First
        with gpu().stream(gpu().Stream()):
            work.wait()
        expect(x.clone(), 2)  # Then

    def test_input_is_still_being_made(self, device):
        x = ready(device)
        with gpu().stream(gpu().Stream()):
            stall()
            x.add_(1)  # First
        dist.all_reduce(x)  # Then
        expect(x, 4)

    def test_message_is_read_before_it_is_waited_for(self, device):
        x = ready(device, float(self.rank))
        if self.rank:
            dist.send(x, 0)
        else:
            work = dist.irecv(x, 1)  # First
            expect(x.clone(), 1)  # Then
            work.wait()

    def test_functional_result_is_not_waited_for(self, device):
        operators, name = torch.ops._c10d_functional, dist.group.WORLD.group_name
        total = operators.all_reduce(ready(device), "sum", name)  # First
        expect(total.clone(), 2)  # Then


@devices("cuda")
class Refusals(MultiProcessTestCase):
    """Each comment has words of the error."""

    def test_host_tensor(self):
        dist.all_reduce(torch.ones(2))  # No backend type associated with device type cpu

    def test_list_of_host_tensors(self, device):
        dist.all_gather([torch.ones(N), torch.ones(N)], ready(device))  # CUDA

    def test_strided_tensor(self, device):
        dist.all_reduce(ready(device)[::2])  # must be contiguous

    def test_transposed_tensor(self, device):
        dist.broadcast(ready(device).view(4, -1).t(), 0)  # must be contiguous

    def test_strided_message(self, device):
        (dist.send if self.rank else dist.recv)(ready(device)[::2], 1 - self.rank)  # and dense

    def test_int16(self, device):
        dist.all_reduce(ready(device).short())  # not supported for NCCL

    def test_bitwise_reduction(self, device):
        dist.all_reduce(ready(device).int(), dist.ReduceOp.BOR)  # BOR with NCCL

    def test_any_source(self, device):
        dist.recv(ready(device))  # recvAnysource

    def test_two_ranks_on_one_device(self):
        dist.all_reduce(ready("cuda:0"))  # Duplicate GPU detected
