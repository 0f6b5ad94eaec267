"""Races in one process. Every test must fail."""

import threading

import torch
from likeness import N, expect, gpu, ready, stall

from torchtestkit import DeviceTestCase, devices, requires


@devices("cuda", "sim")
class RacingStreams(DeviceTestCase):
    def test_side_stream_starts_without_waiting(self, device):
        x = ready(device)
        stall()
        x.add_(1)  # First
        with gpu().stream(gpu().Stream()):
            y = x * 2  # Then
        expect(y, 4)

    def test_indices_of_two_streams_meet(self, device):
        rows, x = torch.arange(3, device=device), ready(device).view(4, -1)
        with gpu().stream(gpu().Stream()):
            stall()
            x.index_fill_(0, rows[:2], 2)  # First
        expect(x[rows[1:]][0], 2)  # Then

    def test_result_is_used_without_waiting(self, device):
        x = ready(device)
        with gpu().stream(gpu().Stream()):
            stall()
            x.mul_(3)  # First
        expect(x + 1, 4)  # Then

    def test_input_is_overwritten_while_read(self, device):
        x = ready(device)
        with gpu().stream(gpu().Stream()):
            stall()
            y = x * 2  # First
        x.zero_()  # Then
        expect(y, 2)

    def test_two_streams_write_one_tensor(self, device):
        x = ready(device)
        with gpu().stream(gpu().Stream()):
            stall()
            x.fill_(2)  # First
        with gpu().stream(gpu().Stream()):
            x.fill_(3)  # Then
        expect(x, 3)

    def test_wait_is_the_wrong_way_round(self, device):
        x, side = ready(device), gpu().Stream()
        with gpu().stream(side):
            stall()
            x.add_(1)  # First
        side.wait_stream(gpu().current_stream())
        expect(x.clone(), 2)  # Then

    def test_event_is_recorded_too_early(self, device):
        x, event = ready(device), gpu().Event()
        with gpu().stream(gpu().Stream()):
            event.record()
            stall()
            x.add_(1)  # First
        event.wait()
        expect(x.clone(), 2)  # Then

    def test_event_is_never_recorded(self, device):
        x = ready(device)
        with gpu().stream(gpu().Stream()):
            stall()
            x.add_(1)  # First
        gpu().Event().synchronize()
        expect(x.clone(), 2)  # Then

    def test_item_waits_for_its_own_stream_alone(self, device):
        x, other = ready(device), ready(device)
        with gpu().stream(gpu().Stream()):
            stall()
            x.add_(1)  # First
        other[0].item()
        expect(x.clone(), 2)  # Then

    def test_record_stream_is_no_wait(self, device):
        x, side = ready(device), gpu().Stream()
        stall()
        x.add_(1)  # First
        x.record_stream(side)
        with gpu().stream(side):
            y = x.clone()  # Then
        expect(y, 2)

    def test_rows_and_columns_cross(self, device):
        x = ready(device).view(256, -1)
        with gpu().stream(gpu().Stream()):
            stall()
            x[:, 3].fill_(2)  # First
        x[5].fill_(3)  # Then
        expect(x[5], 3)

    def test_memory_is_reused_without_record_stream(self, device):
        x = ready(device)
        with gpu().stream(gpu().Stream()):
            stall()
            y = x * 2  # First
        del x
        torch.zeros(N, device=device)  # Then
        expect(y, 2)

    def test_gradient_of_a_side_streams_backward(self, device):
        x = ready(device).requires_grad_()
        with gpu().stream(gpu().Stream()):
            stall()
            (x * 3).sum().backward()  # First
        expect(x.grad.clone(), 3)  # Then

    def test_foreach_step_on_a_side_stream(self, device):
        weights = [ready(device), ready(device)]
        with gpu().stream(gpu().Stream()):
            stall()
            torch._foreach_add_(weights, 1)  # First
        expect(weights[1].clone(), 2)  # Then

    def test_generic_streams(self, device):
        x = ready(device)
        with torch.Stream():
            stall()
            x.add_(1)  # First
        expect(x.clone(), 2)  # Then

    def test_the_error_is_swallowed(self, device):
        x, y = ready(device), ready(device, 2.0)
        with gpu().stream(gpu().Stream()):
            stall()
            x.add_(1)  # First
        try:
            y = x.clone()  # Then
        except Exception:
            y.add_(0)
        expect(y, 2)

    def test_in_another_thread(self, device):
        def read():
            y.copy_(x)  # Then

        x, y = ready(device), ready(device, 2.0)
        with gpu().stream(gpu().Stream()):
            stall()
            x.add_(1)  # First
            (thread := threading.Thread(target=read)).start()
            thread.join()
        expect(y, 2)

    @requires(device_count=2)
    def test_the_wrong_device_is_synchronised(self):
        x = ready(f"{self.device_type}:1")
        with gpu().stream(gpu().Stream(1)):
            stall()
            x.add_(1)  # First
        gpu().synchronize(0)
        expect(x.clone(), 2)  # Then


@devices("cuda", "sim")
class RacingCopies(DeviceTestCase):
    def test_download_is_read_at_once(self, device):
        x = ready(device, 5.0)
        stall()
        host = x.to("cpu", non_blocking=True)  # First
        self.assertEqual(host.sum().item(), 5 * N)  # Then

    def test_download_is_read_with_tolist(self, device):
        x = ready(device, 6.0)
        stall()
        host = x.to("cpu", non_blocking=True)  # First
        self.assertEqual(host[:2].tolist(), [6, 6])  # Then

    def test_download_is_read_through_an_older_view(self, device):
        x, buffer = ready(device), torch.zeros(2, N, pin_memory=True)
        row = buffer[1]
        stall()
        buffer[1].copy_(x, non_blocking=True)  # First
        self.assertEqual(float(row[0]), 1)  # Then

    def test_download_is_waited_for_by_a_stream_only(self, device):
        x, side = ready(device, 7.0), gpu().Stream()
        with gpu().stream(side):
            stall()
            host = x.to("cpu", non_blocking=True)  # First
        gpu().current_stream().wait_stream(side)
        expect(torch.cat([host, host]), 7)  # Then

    def test_pinned_source_is_changed(self, device):
        batch = torch.ones(N).pin_memory()
        stall()
        x = batch.to(device, non_blocking=True)  # First
        batch.zero_()  # Then
        expect(x, 1)

    def test_staging_buffer_is_refilled_too_soon(self, device):
        staging, uploaded = torch.empty(N, pin_memory=True), []
        stall()
        for step in range(2):
            staging[:] = step  # Then
            uploaded.append(staging.to(device, non_blocking=True))  # First
        expect(uploaded[0], 0)

    @requires(module="numpy")
    def test_numpy_changes_a_pinned_source(self, device):
        batch = torch.ones(N).pin_memory()
        array = batch.numpy()
        stall()
        x = batch.to(device, non_blocking=True)  # First
        array[:] = 0
        expect(x, 1)

    @requires(module="numpy")
    def test_numpy_gets_a_pinned_source_during_its_upload(self, device):
        batch = torch.ones(N).pin_memory()
        stall()
        x = batch.to(device, non_blocking=True)  # First
        batch.numpy()[:] = 0
        expect(x, 1)

    def test_prefetched_batch_is_used_without_waiting(self, device):
        batch, x = torch.ones(N).pin_memory(), ready(device, 0.0)
        with gpu().stream(gpu().Stream()):
            stall()
            x.copy_(batch, non_blocking=True)  # First
        expect(x.clone(), 1)  # Then
