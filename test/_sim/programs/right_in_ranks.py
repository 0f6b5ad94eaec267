"""Programs that use collectives rightly. Every test must pass."""

import copy

import torch
import torch.distributed as dist
from likeness import N, expect, gpu, ready
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel

from torchtestkit import MultiProcessTestCase, devices, parametrize, world_sizes


def ddp(model, hook=None, **options):
    wrapped = DistributedDataParallel(model, [gpu().current_device()], bucket_cap_mb=0, **options)
    if hook is not None:
        wrapped.register_comm_hook(None, hook)
    return wrapped


def fsdp2(model, **options):
    from torch.distributed.fsdp import fully_shard

    for module in (*model[::2], model):
        fully_shard(module, **options)
    return model


def offloaded_fsdp2(model):
    from torch.distributed.fsdp import CPUOffloadPolicy

    return fsdp2(model, offload_policy=CPUOffloadPolicy())


def fsdp1(model):
    from torch.distributed.fsdp import FullyShardedDataParallel, wrap

    return FullyShardedDataParallel(model, auto_wrap_policy=wrap.ModuleWrapPolicy([nn.Linear]))


def tensor_parallel(model):
    from torch.distributed.tensor import parallel

    mesh = dist.init_device_mesh(gpu().__name__.rpartition(".")[2], (2,))
    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    return parallel.parallelize_module(model, mesh, plan)


WRAPPERS = {
    "ddp": ddp,
    "ddp_views": lambda model: ddp(model, gradient_as_bucket_view=True),
    "ddp_unused": lambda model: ddp(model, find_unused_parameters=True),
    "ddp_hook": lambda model: ddp(model, default_hooks.allreduce_hook),
    "fsdp2": fsdp2,
    "fsdp2_kept": lambda model: fsdp2(model, reshard_after_forward=False),
    "fsdp2_offloaded": offloaded_fsdp2,
    "fsdp1": fsdp1,
    "tensor_parallel": tensor_parallel,
}


@devices("cuda")
class Training(MultiProcessTestCase):
    @parametrize("kind", WRAPPERS)
    def test_matches_one_process(self, device, kind):
        plain = nn.Sequential(*(m for _ in range(3) for m in (nn.Linear(8, 8), nn.Tanh())))
        plain, x = plain.to(device), torch.randn(4, 8).to(device)
        losses = []
        for model in (WRAPPERS[kind](copy.deepcopy(plain)), plain):
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
            for _ in range(3):
                optimizer.zero_grad()
                for _ in range(2):
                    (loss := model(x).square().mean()).backward()
                optimizer.step()
            losses.append(loss)
        self.assertEqual(*losses)

    def test_sync_batch_norm_sees_the_whole_batch(self, device):
        x, weights = torch.randn(2, 6, 3, 4).to(device)
        rows, found = (slice(2, 6) if self.rank else slice(2)), []
        for kind, given in ((nn.SyncBatchNorm, rows), (nn.BatchNorm1d, slice(6))):
            norm, leaf = kind(3, device=device), x.clone().requires_grad_()
            (y := norm(leaf[given])).backward(weights[given])
            if given is rows:
                dist.all_reduce(norm.weight.grad)
            own = y if given is rows else y[rows]
            found.append([own, leaf.grad[rows], norm.weight.grad, norm.state_dict()])
        self.assertEqual(*found)

    def test_shards_are_initialised_apart_and_replicas_alike(self):
        from torch.distributed import tensor

        mesh = dist.init_device_mesh("cuda", (2,))
        for placement, are_alike in ((tensor.Shard(0), False), (tensor.Replicate(), True)):
            local = tensor.rand(8, device_mesh=mesh, placements=[placement]).to_local()
            dist.all_gather(both := [local.clone(), local.clone()], local)
            self.assertEqual(torch.equal(*both), are_alike)


@devices("cuda", "sim")
class Waits(MultiProcessTestCase):
    def test_other_work_meanwhile(self, device):
        x, y = ready(device), ready(device)
        works = [dist.all_reduce(one, async_op=True) for one in (x, y)]
        z = ready(device) * 2
        for work in reversed(works):
            work.wait()
        expect(x + y, z + 2)

    def test_on_two_streams(self, device):
        work = dist.all_reduce(x := ready(device), async_op=True)
        with gpu().stream(gpu().Stream()):
            work.wait()
            y = x + 1
        work.wait()
        expect(x + 1, y)

    def test_through_the_future(self, device):
        future = dist.all_reduce(ready(device), async_op=True).get_future()
        expect(future.then(lambda done: done.value()[0] * 2).wait(), 4)

    def test_by_polling(self, device):
        work = dist.all_reduce(x := ready(device), async_op=True)
        while not work.is_completed():
            pass
        expect(x + 0, 2)

    def test_functional(self, device):
        from torch.distributed import _functional_collectives as functional

        total = functional.all_reduce(ready(device), "sum", dist.group.WORLD)
        with gpu().stream(gpu().Stream()):
            y = total + 1
        expect(y, 3)

    def test_ring(self, device):
        mine, theirs, peer = ready(device, float(self.rank)), ready(device), 1 - self.rank
        calls = [dist.P2POp(dist.isend, mine, peer), dist.P2POp(dist.irecv, theirs, peer)]
        for work in dist.batch_isend_irecv(calls):
            work.wait()
        expect(theirs + 0, peer)


@devices("cuda")
class Nccl(MultiProcessTestCase):
    def test_its_stream_keeps_calls_in_order(self, device):
        x = ready(device)
        [dist.all_reduce(x, async_op=True) for _ in range(5)][-1].wait()
        expect(x + 0, 32)

    def test_synchronize_is_a_wait(self, device):
        x = ready(device, float(self.rank))
        work = (dist.isend if self.rank else dist.irecv)(x, 1 - self.rank)
        torch.cuda.synchronize()
        expect(x + 0, 1)
        work.wait()

    def test_what_gloo_lacks(self, device):
        def full(size, value, dtype=torch.float32):
            return torch.full(size, value, device=device).to(dtype)

        rank = self.rank
        dist.all_gather_into_tensor(stacked := full((2, 3), 9), full((3,), rank))
        self.assertEqual(stacked[:, 0], [0.0, 1.0])
        dist.reduce_scatter_tensor(part := full((3,), 9), stacked, dist.ReduceOp.AVG)
        expect(part, rank)
        dist.all_gather(uneven := [full((1,), 9), full((2,), 9)], full((rank + 1,), rank))
        self.assertEqual(torch.cat(uneven), [0.0, 1.0, 1.0])
        received = [full((rank + 1,), 9), full((rank + 1,), 9)]
        dist.all_to_all(received, [full((1,), rank), full((2,), rank)])
        self.assertEqual([x[0] for x in received], [0.0, 1.0])
        rows = full((2 * rank + 2, 2), 9)
        dist.all_to_all_single(rows, full((3, 2), rank), [rank + 1] * 2, [1, 2])
        self.assertEqual(rows[:, 0], [0.0] * (rank + 1) + [1.0] * (rank + 1))
        dist.broadcast(tiny := full((2,), rank, torch.float8_e4m3fn), 1)
        expect(tiny.float(), 1)
        dist.all_reduce(flags := full((2,), 1, torch.bool))
        expect(flags.view(torch.uint8), 1)
        dist.all_reduce(whole := full((2,), 2 * rank, torch.int64), dist.ReduceOp.AVG)
        expect(whole, 1)
        dist.reduce(total := full((N,), 1), 0)
        expect(total, 2 - rank)

    @world_sizes(4)
    def test_each_rank_has_a_device(self, device):
        self.assertEqual((dist.get_backend(), torch.cuda.current_device()), ("nccl", self.rank))
        dist.all_gather_object(names := [None] * 4, device)
        self.assertEqual(names, [f"cuda:{rank}" for rank in range(4)])
        mesh = dist.init_device_mesh("cuda", (2, 2))
        dist.all_reduce(x := ready(device), group=mesh.get_group(0))
        dist.barrier()
        expect(x, 2)


@devices("cuda")
class OwnGroup(MultiProcessTestCase):
    auto_init = False

    @parametrize("backend", [None, "nccl", "cpu:gloo,cuda:nccl"], ids=["none", "nccl", "both"])
    def test_bound_to_a_device(self, device, backend):
        dist.init_process_group(backend, device_id=torch.device(device))
        dist.new_group([0])
        mesh = dist.init_device_mesh("cuda", (1, 2))
        dist.all_reduce(x := ready(device), group=mesh.get_group(1))
        dist.barrier()
        expect(x, 2)
        with self.assertRaisesRegex(ValueError, "contiguous"):
            dist.all_reduce(x[::2], group=mesh.get_group(1))
        dist.destroy_process_group()
