"""Assertions about a device's memory and health."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from .. import _devices
from .._base.errors import UsageError
from .._compile.pause import Paused
from .._devices import health, leaks
from .._outcomes.events import DeadDevice
from .assertions import Assertions


class DeviceFaults(Assertions):
    def assertNoLeaks(self) -> AbstractContextManager[None]:
        """Fails if more device memory is allocated after the block than before it.

        Where nothing counts it, as on CPU, the test goes on and then is a skip that says so.
        """
        return self._ttk_no_leaks()

    def assertDeviceAssert(self, match: str = "") -> AbstractContextManager[None]:
        """In an `@isolated` test, expects the block to trip a device-side assert.

        On CPU the same fault raises at once, so there it expects an `IndexError` or a
        `RuntimeError`. `match` is a pattern for the error's text.
        """
        if self._ttk_case is None or not self._ttk_case.runs_in_children:
            raise UsageError(
                f"{self.id()}: assertDeviceAssert() leaves the device unusable, so the test needs "
                "a process of its own. Add @isolated."
            )
        return Paused(self._ttk_device_assert(match))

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
    def _ttk_device_assert(self, match: str) -> Iterator[None]:
        health.check()  # One from before the block is not the one that it expects.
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
        else:
            if raised is None:
                self.fail("The block tripped no device-side assert.")
            if self._ttk_is_on_an_accelerator():
                raise raised
        if not re.search(match, said):
            self.fail(f"The pattern {match!r} does not match {said!r}.")

    def _ttk_is_on_an_accelerator(self) -> bool:
        if self._ttk_device_type is not None:
            return self._ttk_device_type != "cpu"
        return any(device.is_initialized() for device in _devices.ACCELERATORS)
