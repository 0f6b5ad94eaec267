"""The process that starts every rank, reports how each ended, and ends them if the parent dies.

It imports torch and the test modules once and forks, or else starts fresh interpreters. The
standard library's fork server will not do: it is shared with user code, hands its children a
stale environment, and ignores a failed preload.
"""

from __future__ import annotations

import atexit
import contextlib
import gc
import importlib
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from ..._base.garbage_collector import collector_paused
from ..._processes import control, fork_safety
from ..._processes.channel import Channel, Message
from ..protocol.job import Job, rank_file

# How often to look for a dead parent and, where there is no SIGCHLD, for ranks that ended.
_PATIENCE = 1.0 if hasattr(signal, "SIGCHLD") else 0.02


def main(port: int, token: str) -> None:
    control.adopt_orphans()
    server = _Server(Channel.connect(port, token, "server"))
    try:
        server.serve()
    except BaseException:
        traceback.print_exc()
    finally:
        server.clean_up()
        control.kill_group(os.getpid())  # With whatever a test module started at import.
        os._exit(0)


@dataclass
class _Child:
    pid: int
    fresh: subprocess.Popen[bytes] | None = None

    def poll(self) -> int | None:
        if self.fresh is not None:
            return self.fresh.poll()
        pid, status = os.waitpid(self.pid, os.WNOHANG)
        return os.waitstatus_to_exitcode(status) if pid else None


class _Server:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.children: dict[int, _Child] = {}
        self.not_of_the_test: set[int] = set()
        self.folder: Path | None = None
        self.woken, self.waker = socket.socketpair()
        self.waker.setblocking(False)

    def serve(self) -> None:
        parent = os.getppid()
        sources: list[Channel | socket.socket] = [self.channel, self.woken]
        while os.getppid() == parent:
            if self.woken in select.select(sources, [], [], _PATIENCE)[0]:
                self.woken.recv(4096)
            if (orders := self.channel.receive()) is None:
                return
            for order in orders:
                if "ping" in order:
                    self.channel.send(**order)
                else:
                    self.start(order)
            for rank, child in list(self.children.items()):
                if (code := child.poll()) is not None:
                    control.kill_group(self.children.pop(rank).pid)
                    if not self.children:
                        control.end_children(spared=self.not_of_the_test)
                    self.channel.send(rank=rank, exit_code=code)

    def start(self, order: Message) -> None:
        self.folder = folder = Path(order["folder"])
        job = Job.load(folder)
        refusal = _prepare_to_fork(job, order["preload"]) if order["fork"] else None
        if hasattr(signal, "SIGCHLD"):
            signal.signal(signal.SIGCHLD, lambda *_: None)
            signal.set_wakeup_fd(self.waker.fileno(), warn_on_full_buffer=False)
        if refusal is not None:
            self.folder = None  # The job goes to the next server.
            self.channel.send(**refusal)
            return
        self.not_of_the_test = control.own_children()
        for rank in job.ranks:
            if not order["fork"]:
                sys.path[:] = job.path
                with rank_file(folder, rank, "stderr").open("ab") as output:
                    fresh = control.start_interpreter(
                        "main", [str(folder), rank], job.environ, output
                    )
                self.children[rank] = _Child(fresh.pid, fresh)
            elif pid := os.fork():
                self.children[rank] = _Child(pid)
            else:
                self.become_rank(folder, rank)
        self.channel.send(pids=[child.pid for child in self.children.values()])

    def become_rank(self, folder: Path, rank: int) -> NoReturn:
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for inherited in (self.channel, self.woken, self.waker):
                inherited.close()
            sys.modules[f"{__package__}.main"].main(str(folder), rank)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def clean_up(self) -> None:
        for child in self.children.values():
            control.kill(child.pid)
        control.end_children(spared=set())
        if self.folder is not None:
            shutil.rmtree(self.folder, ignore_errors=True)
        # Removes what test modules made at import, without the slow exit of all of torch.
        atexit._run_exitfuncs()


def _prepare_to_fork(job: Job, preload: list[str]) -> Message | None:
    """Imports what ranks will need. Returns a refusal if that made forking unsafe."""
    job.enter()
    # No thread pools, and a check for CUDA that leaves it usable. Ranks get the job's own values.
    os.environ.update(OPENBLAS_NUM_THREADS="1", PYTORCH_NVML_BASED_CUDA_CHECK="1")
    with _for_good():
        import torch

        importlib.import_module(f"{__package__}.main")
    torch.set_num_threads(1)
    before, modules = fork_safety.Footprint.take(), set(sys.modules)
    try:
        job.import_class()
    except BaseException as error:
        return {"refused": f"importing {job.file} raises {type(error).__name__}"}
    if sys.modules.keys() != modules and (hazard := fork_safety.hazard(before)):
        return {"refused": f"importing {job.file} {hazard}"}
    if missing := [name for name in preload if name not in sys.modules]:
        with _for_good():
            for name in missing:
                with contextlib.suppress(Exception):  # The rank that needs it will try again.
                    importlib.import_module(name)
        if fork_safety.hazard(before):
            return {"refused": "preload"}
    sys.stdout.flush()
    sys.stderr.flush()
    gc.freeze()  # A collection in a rank would copy every page that holds an object.
    return None


@contextlib.contextmanager
def _for_good() -> Iterator[None]:
    """What libraries make at import is never garbage, and looking takes a fifth of the time."""
    with collector_paused():
        yield
        gc.freeze()
