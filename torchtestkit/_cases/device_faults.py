"""Provides the assertions about a device's memory and health."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from .. import _devices
from .._base.errors import UsageError
from .._compile.pause import Paused
from .._devices import health, host_sync, leaks
from .._outcomes.events import DeadDevice
from .assertions import Assertions


class DeviceFaults(Assertions):
    """The part of `TestCase` that checks for leaks, device-side asserts and waits of the host."""

    def assertNoLeaks(self) -> AbstractContextManager[None]:
        """Returns a context that fails the test if its block leaves device memory allocated.

        The block's own variables count until they are deleted. On a device that does not count its
        memory, such as the CPU, the test runs on and is then reported as skipped, with that reason.

        Example:
            with self.assertNoLeaks():
                torch.ones(8, device=self.device).sum()
        """
        return self._ttk_no_leaks()

    def assertDeviceAssert(self, match: str = "") -> AbstractContextManager[None]:
        """Returns a context that expects its block to trip a device-side assert.

        The test must be `@isolated` or run on ranks, because the assert leaves the device unusable.
        On the CPU and on MPS the same fault leaves no trace once it has been raised, so any
        `IndexError` or `RuntimeError` is expected there.

        Args:
            match: A regular expression that must be found in the error's text.

        Example:
            @isolated
            def test_bad_index(self, device):
                with self.assertDeviceAssert():
                    torch.ones(2, device=device)[torch.tensor([5], device=device)]
        """
        if self._ttk_case is None or not self._ttk_case.runs_in_children:
            raise UsageError(
                f"{self.id()}: assertDeviceAssert() leaves the device unusable, so the test needs "
                "a process of its own. Add @isolated."
            )
        return Paused(self._ttk_device_assert(match))

    def assertNoHostSync(self) -> AbstractContextManager[None]:
        """Returns a context that fails the test at the line where the host waits for the device.

        `.item()`, a boolean mask, `nonzero` and a blocking copy all wait. CUDA finds them with
        torch's sync debug mode, and so does the simulator. On the CPU the block just runs. On
        another device the test runs on, and is then reported as skipped.

        Example:
            x = self.make_tensor(8)
            with self.assertNoHostSync():
                torch.where(x > 0, x, 0).sum()
        """
        return self._ttk_no_host_sync()

    @property
    def _ttk_device_type(self) -> str | None:
        return self._ttk_case and self._ttk_case.variant.device  # type: ignore[return-value]

    @contextmanager
    def _ttk_no_leaks(self) -> Iterator[None]:
        devices = leaks.counting(self._ttk_device_type)
        if not devices:
            name = self._ttk_device_type or "cpu"
            self.addCleanup(self.skipTest, f"leaks were not checked: {name} {leaks.NOT_COUNTED}")
        baseline = leaks.Baseline(devices)
        yield
        if leaked := baseline.leaked():
            self.fail(f"The block leaked {leaked}. Its variables count, until they are deleted.")

    @contextmanager
    def _ttk_no_host_sync(self) -> Iterator[None]:
        with ExitStack() as stack:
            for device in _devices.present_accelerators():
                if self._ttk_device_type not in (None, device.type):
                    continue
                if host_sync.can_be_seen(device):
                    stack.enter_context(host_sync.refused(device, self.failureException))
                else:
                    why = f"waits were not checked: {device.type} has no sync debug mode"
                    self.addCleanup(self.skipTest, why)
            yield

    @contextmanager
    def _ttk_device_assert(self, match: str) -> Iterator[None]:
        health.check()  # An assert from before the block must not count as the expected one.
        raised: Exception | None = None
        try:
            yield
        except (IndexError, RuntimeError) as error:
            raised = error
        said = str(raised or "")
        try:
            health.check()
        except DeadDevice as dead:
            health.excuse()
            said += str(dead)
        except RuntimeError as late:  # The device has recovered.
            said += str(late)
        else:
            if raised is None:
                self.fail("The block tripped no device-side assert.")
            if self._ttk_assert_would_stick():
                raise raised
        if not re.search(match, said):
            self.fail(f"The pattern {match!r} does not match {said!r}.")

    def _ttk_assert_would_stick(self) -> bool:
        """Whether a device-side assert in this test would have left a device unusable."""
        kind = self._ttk_device_type
        return any(
            device.is_initialized() if kind is None else device.type == kind
            for device in _devices.ACCELERATORS
            if not device.reports_errors_once
        )
