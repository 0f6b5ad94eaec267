"""Presents the simulator to the rest of the kit, as the device type "sim" or "cuda"."""

from __future__ import annotations

from .._devices import registry
from .._devices.accelerators import Cuda, Gpu
from . import COMPILE_BACKEND, startup
from .probe import check_installable


class _Simulated(Gpu):
    is_simulated = True
    compile_backend = COMPILE_BACKEND

    def count_for(self, ranks: int) -> int:
        from . import context

        return context.count_for(ranks)

    def serve_ranks(self, ranks: int) -> None:
        from . import context

        context.state.count = self.count_for(ranks)

    def latest_refused_wait(self) -> tuple[str, int] | None:
        from .ordering import host

        return host.refused


class _Sim(_Simulated):
    type = "sim"
    backend = "gloo"

    def free_memory(self) -> int | None:
        return None


class _SimulatedCuda(_Simulated, Cuda):
    pass


def register_sim() -> None:
    """Installs and registers sim. That changes torch for good, so a switch must name sim."""
    check_installable("sim")
    from .install import install

    install("sim")
    registry.add(_Sim())


def register_cuda() -> None:
    """Puts the simulator in CUDA's place among the kit's devices."""
    startup.follow_settings()
    place = registry.ACCELERATORS.index(registry.KNOWN["cuda"])
    registry.ACCELERATORS[place] = registry.KNOWN["cuda"] = _SimulatedCuda()
