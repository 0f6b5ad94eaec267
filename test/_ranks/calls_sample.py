"""Right and wrong ways to call a process group. `test_calls.py` runs them, and so does `gpu/`."""

import json
import os
import pickle
import socket
import time
from contextlib import ExitStack
from datetime import timedelta
from unittest import mock

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe
from torch.nn.parallel import DistributedDataParallel

from torchtestkit import (
    MultiProcessTestCase,
    devices,
    mismatch_allowed,
    parametrize,
    slow,
    timeout,
    world_sizes,
)

SCHEDULES = {"gpipe": ScheduleGPipe, "1f1b": Schedule1F1B}


@timeout(60)
class Base(MultiProcessTestCase):
    def ones(self, *shape, **options):
        return torch.ones(shape or 4, device=self.device, **options)

    def pipeline(self, schedule, *, sends=True):
        layer = torch.nn.Linear(4, 4, device=self.device)
        stage = PipelineStage(layer, self.rank, self.world_size, torch.device(self.device))
        if not sends and self.rank == 0:
            send = stage.get_fwd_send_ops
            stage.get_fwd_send_ops = lambda chunk: [] if chunk == 3 else send(chunk)
        steps = SCHEDULES[schedule](stage, 4, loss_fn=torch.nn.functional.mse_loss)
        steps.step(*[self.ones(8, 4)] * (self.rank == 0), target=self.ones(8, 4))
        return layer.weight.grad.sum().item()


class Right(Base):
    @parametrize("schedule", list(SCHEDULES))
    def test_pipeline(self, schedule):
        self.assertNotEqual(self.pipeline(schedule), 0)

    def test_uneven_splits_objects_and_other_spellings(self):
        gives, takes = ([1, 3], [1, 2]) if self.rank == 0 else ([2, 0], [3, 0])
        dist.all_to_all_single(self.ones(3, 2), self.ones(sum(gives), 2), takes, gives)
        dist.all_gather_object([None, None], "x" * (1 + 100 * self.rank))
        dist.broadcast_object_list(["x" * 100 if self.rank else None], 1)
        dist.gather_object(self.rank, [None, None] if self.rank else None, 1)
        (dist.recv_object_list if self.rank else dist.send_object_list)([{1: 2}], 1 - self.rank)
        dist.scatter(self.ones(), [self.ones(), self.ones()] if self.rank else None, 1)
        dist.all_reduce(self.ones(2, 2) if self.rank else self.ones(4))
        dist.reduce_scatter(self.ones(2), [self.ones(2), self.ones(2)])
        if self.rank:
            dist.all_gather([self.ones(), self.ones()], self.ones())
        else:
            functional.all_gather_tensor(self.ones(), 0, dist.group.WORLD).sum().item()

    @devices("cpu")
    def test_calls_that_raise(self):
        if self.rank == 0:
            with self.assertRaises((RuntimeError, ValueError)):
                dist.broadcast(self.ones(), group_src=5)
        dist.all_reduce(self.ones())
        group = dist.new_group()
        if self.rank == 0:
            with self.assertRaises(RuntimeError):
                dist.irecv(self.ones(), 1, group).wait(timedelta(seconds=0.1))

    @devices("cpu")
    def test_on_purpose(self):
        with mismatch_allowed() if self.rank else ExitStack():
            dist.all_reduce(self.ones(dtype=torch.int32 if self.rank else torch.float32))
            if self.rank:
                self.work = dist.irecv(self.ones(), 0)

    @devices("cpu")
    def test_past_the_dispatcher(self):
        if self.rank:
            dist.recv(self.ones(), 0)
        else:
            dist.group.WORLD._get_backend(torch.device("cpu")).send([self.ones()], 1, 0).wait()

    def test_mocks_hear_nothing_of_the_kit(self):
        sleep, x, mocks = time.sleep, self.ones(), {}
        with ExitStack() as stack:
            for owner in (socket.socket, pickle, json, time, socket, os.path, os):
                for name in dir(owner):
                    value = getattr(owner, name)
                    if callable(value) and not name.startswith("_") and not isinstance(value, type):
                        mocks[owner.__name__, name] = stack.enter_context(
                            mock.patch.object(owner, name)
                        )
            dist.all_reduce(x)
            sleep(0.5)
            called = [name for name, each in mocks.items() if each.called]
        self.assertEqual((called, x.tolist()), ([], [2] * 4))


class Growing(Base):
    auto_init, world_size = False, 3

    def test_two_then_three_then_two(self):
        for size in (2, 3, 2):
            if self.rank < size:
                dist.init_process_group(self.backend, self.init_method, None, size, self.rank)
                dist.all_reduce(x := self.ones(), group=dist.new_group())
                self.assertEqual(x, [size] * 4)
                dist.destroy_process_group()

    def test_the_last_two(self):
        if self.rank:
            dist.init_process_group(self.backend, self.init_method, None, 2, self.rank - 1)
            dist.all_reduce(self.ones())

    @devices("cpu")
    def test_a_second_world_made_by_hand(self):
        # Libraries for reinforcement learning join trainers to inference servers in this way.
        dist.init_process_group(self.backend, self.init_method)
        if self.rank != 1:
            c10d, store = dist.distributed_c10d, dist.FileStore(str(self.shared_dir / "store"))
            group, _ = c10d._new_process_group_helper(
                2, self.rank // 2, [], "gloo", store, "side", timeout=timedelta(minutes=5)
            )
            c10d._world.pg_group_ranks[group] = {0: 0, 1: 1}
            time.sleep(self.rank / 2)
            dist.all_reduce(self.ones(), group=group)


class Wrong(Base):
    @parametrize("schedule", list(SCHEDULES))
    def test_pipeline_lacks_a_send(self, schedule):
        self.pipeline(schedule, sends=False)

    def test_both_receive_first(self):
        dist.recv(x := self.ones(), 1 - self.rank)
        dist.send(x, 1 - self.rank)
        x.sum().item()

    def test_dtype(self):
        dist.all_reduce(self.ones(dtype=torch.float16 if self.rank else torch.bfloat16))

    def test_reduce_op(self):
        dist.all_reduce(self.ones(), dist.ReduceOp.MAX if self.rank else dist.ReduceOp.SUM)

    def test_functional(self):
        x = self.ones(dtype=torch.int32 if self.rank else torch.float32)
        functional.all_reduce(x, "sum", dist.group.WORLD).wait()

    def test_dtype_explains_a_failure(self):
        dist.all_reduce(x := self.ones(dtype=torch.int32 if self.rank else torch.float32))
        self.assertEqual(x.tolist(), [2] * 4)

    def test_root(self):
        dist.broadcast(x := self.ones(), self.rank)
        x.sum().item()

    @parametrize("size", [2, 8])
    def test_buffer(self, size):
        dist.recv(self.ones(size), 0) if self.rank else dist.send(self.ones(4), 1)

    def test_splits(self):
        takes = [2, 3] if self.rank else [2, 2]
        dist.all_to_all_single(self.ones(sum(takes)), self.ones(4), takes[::-1], [2, 2])

    @devices("cpu")
    def test_never_matched(self):
        if self.rank:
            self.work = dist.all_reduce(self.ones(), async_op=True)

    @devices("cpu")
    def test_work_is_dropped(self):
        if self.rank == 0:
            dist.isend(self.ones(), 1)
        dist.barrier()
        if self.rank == 1:
            dist.recv(self.ones(), 0)

    @devices("cpu")
    def test_backward_against_a_receive(self):
        model = DistributedDataParallel(torch.nn.Linear(4, 1))
        loss = model(self.ones()).sum()
        dist.recv(self.ones(), 0) if self.rank else loss.backward()

    @slow
    def test_compiled(self):
        def total(x):
            return functional.all_reduce(x + 1, "sum", dist.group.WORLD) * 2

        x = self.ones(dtype=torch.int32 if self.rank else torch.float32)
        torch.compile(total, backend="aot_eager", fullgraph=True)(x)

    @devices("cpu")
    @world_sizes(4)
    def test_one_fails(self):
        dist.barrier()
        if self.rank == 0:
            self.fail("planted")
        if self.rank == 1:
            dist.recv(self.ones(), 0, tag=7)
        if self.rank == 2:
            time.sleep(1000)
