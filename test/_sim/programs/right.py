"""Programs that use streams, events and pinned memory rightly. Every test must pass."""

import copy
import io
import threading

import torch
from likeness import N, expect, gpu, ready, stall
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from torchtestkit import DeviceTestCase, devices, parametrize, requires


def doubled_aside(x):
    """Starts to double `x` in place on a new stream, and returns the stream."""
    side = gpu().Stream(x.device)
    side.wait_stream(gpu().current_stream(x.device))
    with gpu().stream(side):
        stall()
        x.mul_(2)
    return side


def poll(waitable):
    while not waitable.query():
        pass


WAITS = {
    "stream": lambda side: gpu().current_stream().wait_stream(side),
    "event": lambda side: gpu().current_stream().wait_event(side.record_event()),
    "event_wait": lambda side: side.record_event().wait(),
    "generic_event": lambda side: side.record_event(torch.Event()).wait(),
    "host_for_stream": lambda side: side.synchronize(),
    "host_for_event": lambda side: side.record_event().synchronize(),
    "host_for_device": lambda side: gpu().synchronize(),
    "accelerator": lambda side: torch.accelerator.synchronize(),
    "polled_stream": poll,
    "polled_event": lambda side: poll(side.record_event()),
}


@devices("cuda", "sim")
class Streams(DeviceTestCase):
    @parametrize("how", WAITS)
    def test_wait(self, device, how):
        x = torch.ones(N, device=device)
        WAITS[how](doubled_aside(x))
        expect(x + 1, 3)

    def test_a_chain_of_waits(self, device):
        x, middle = ready(device), gpu().Stream()
        middle.wait_stream(doubled_aside(x))
        gpu().current_stream().wait_stream(middle)
        expect(x + 1, 3)

    def test_item_waits_for_its_stream(self, device):
        x = ready(device)
        with gpu().stream(doubled_aside(x)):
            x[0].item()
        expect(x + 1, 3)

    def test_two_streams_read(self, device):
        x = ready(device)
        with gpu().stream(gpu().Stream()):
            stall()
            y = x * 2
        expect(x * 2, y)

    def test_halves(self, device):
        x = ready(device)
        doubled_aside(x[: N // 2])
        x[N // 2 :].mul_(2)
        expect(x, 2)

    def test_interleaved_columns(self, device):
        x = ready(device).view(-1, 2)
        doubled_aside(x[:, 0])
        x[:, 1].mul_(2)
        expect(x, 2)

    def test_different_indices(self, device):
        every, x = torch.arange(4, device=device), ready(device, 0.0)[:16].view(4, 4)
        for indices in (every[::2], every[1::2]):
            with gpu().stream(gpu().Stream()):
                x[:, indices] = x.index_select(-1, indices) + 1
                x.index_add_(1, indices, x[:, indices])
        expect(x, 2)

    def test_views_and_shapes_touch_no_data(self, device):
        doubled_aside(x := ready(device))
        y = torch.ones_like(x.view(2, -1).t().detach())
        expect(y, 1)

    def test_record_stream(self, device):
        x, side = ready(device), gpu().Stream()
        with gpu().stream(side):
            stall()
            y = x * 2
        x.record_stream(side)
        del x
        torch.zeros(N, device=device)
        expect(y, 2)

    def test_a_wait_in_place_of_record_stream(self, device):
        x = ready(device)
        gpu().current_stream().wait_stream(doubled_aside(x))
        del x
        expect(torch.zeros(N, device=device), 0)

    def test_many_streams(self, device):
        x = ready(device).view(64, -1)
        for side in [doubled_aside(row) for row in x[:8]] + [gpu().Stream() for _ in range(99)]:
            gpu().current_stream().wait_stream(side)
        expect(x[:8] + 1, 3)

    def test_each_thread_has_its_current_stream(self, device):
        x, seen = ready(device), []
        with gpu().stream(doubled_aside(x)):
            thread = threading.Thread(target=lambda: seen.append(gpu().current_stream()))
            thread.start()
            thread.join()
        self.assertEqual(seen, [gpu().default_stream()])

    @requires(device_count=2)
    def test_a_copy_between_devices_orders_both(self, device):
        other = f"{self.device_type}:1"
        for _ in range(2):
            x = torch.ones(N, device=device)
            y = x.to(other, non_blocking=True) * 2
            x.zero_()
            expect(y.to(device), 2)


@devices("cuda", "sim")
class Backward(DeviceTestCase):
    def test_outside_the_stream_of_its_forward(self, device):
        x = ready(device).requires_grad_()
        with gpu().stream(gpu().Stream()):
            stall()
            loss = (x * 3).square().sum()
        loss.backward()
        expect(x.grad + 0, 18)

    @parametrize("recomputed", [False, True])
    def test_branches_on_two_streams(self, device, recomputed):
        def branches(x):
            side.wait_stream(main := gpu().current_stream())
            with gpu().stream(side):
                left = (x * 2).square()
            right = (x * 3).square()
            main.wait_stream(side)
            return left + right

        x, side = ready(device).requires_grad_(), gpu().Stream()
        for _ in range(3):
            y = checkpoint(branches, x, use_reentrant=True) if recomputed else branches(x)
            y.sum().backward()
        expect(x.grad + 0, 78)

    def test_a_hook_is_on_the_stream_of_its_forward(self, device):
        x, side, seen = ready(device).requires_grad_(), gpu().Stream(), []
        with gpu().stream(side):
            y = x * 2
        y.register_hook(lambda grad: seen.append(gpu().current_stream()))
        gpu().current_stream().wait_stream(side)
        y.sum().backward()
        self.assertEqual([*seen, gpu().current_stream()], [side, gpu().default_stream()])

    def test_activations_are_offloaded(self, device):
        x = ready(device).requires_grad_()
        with torch.autograd.graph.save_on_cpu(pin_memory=True):
            loss = (x * 3).square().sum()
        loss.backward()
        expect(x.grad, 18)

    def test_warming_up_on_a_side_stream(self, device):
        model, side = torch.nn.Linear(8, 1, device=device), gpu().Stream()
        optimizer = torch.optim.Adam(model.parameters())
        for stream in (side, side, gpu().current_stream()):
            stream.wait_stream(gpu().current_stream())
            with gpu().stream(stream):
                optimizer.zero_grad()
                model(torch.ones(8, device=device)).backward()
                optimizer.step()
            gpu().current_stream().wait_stream(stream)
        expect(model.bias.grad, 1)


@devices("cuda", "sim")
class Copies(DeviceTestCase):
    @parametrize("how", ["host_for_stream", "host_for_event", "host_for_device", "polled_event"])
    def test_download(self, device, how):
        x = ready(device)
        with gpu().stream(side := doubled_aside(x)):
            host = x.to("cpu", non_blocking=True)
        self.assertEqual((host.shape, host[1:].is_pinned()), ((N,), True))
        WAITS[how](side)
        self.assertEqual((type(host), host[:1].tolist()), (torch.Tensor, [2]))

    def test_a_later_blocking_copy_is_a_wait(self, device):
        x = ready(device)
        stall()
        host = x.to("cpu", non_blocking=True)
        x[:1].cpu()
        self.assertEqual(host.sum().item(), N)

    def test_down_and_up_again_on_one_stream(self, device):
        x = ready(device)
        stall()
        expect(x.to("cpu", non_blocking=True).to(device, non_blocking=True), 1)

    def test_a_download_to_pageable_memory_is_over_at_once(self, device):
        x, host = ready(device), torch.zeros(N)
        stall()
        self.assertEqual(host.copy_(x, non_blocking=True).sum().item(), N)

    def test_a_pageable_source_may_change(self, device):
        batch = torch.ones(16)
        stall()
        x = batch.to(device, non_blocking=True)
        batch.zero_()
        expect(x, 1)

    def test_a_pinned_source_may_be_read(self, device):
        batch = torch.ones(4).pin_memory()
        x = batch.to(device, non_blocking=True)
        torch.save(batch, file := io.BytesIO())
        file.seek(0)
        self.assertEqual(repr(batch), "tensor([1., 1., 1., 1.])")
        for same in (batch + 0, copy.deepcopy(batch), torch.load(file), torch.nn.Parameter(batch)):
            self.assertEqual(same.tolist(), [1] * 4)
        expect(x, 1)

    def test_two_staging_buffers(self, device):
        staging, events = torch.empty(2, N, pin_memory=True), [gpu().Event(), gpu().Event()]
        total = ready(device, 0.0)
        stall()
        for step in range(6):
            events[step % 2].synchronize()
            total += staging[step % 2].fill_(step).to(device, non_blocking=True)
            events[step % 2].record()
        expect(total, 15)

    def test_a_prefetcher(self, device):
        side, total = gpu().Stream(), torch.zeros(2, device=device)
        for batch in DataLoader(torch.ones(8), batch_size=2, pin_memory=True):
            with gpu().stream(side):
                x = batch.to(device, non_blocking=True)
            gpu().current_stream().wait_stream(side)
            x.record_stream(gpu().current_stream())
            total += x
        expect(total, 4)
