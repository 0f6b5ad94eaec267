"""Starts a job's ranks. The launcher keeps the warm process and the server, and replaces either."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
from collections.abc import Iterable
from pathlib import Path

from ... import _settings
from ..._base.errors import UsageError, caution
from ..._processes import fork_safety, libraries, runner_fork, standby
from ..._processes.channel import Message
from ..._processes.remote import ChildOfWarm, Refused, Remote, ServerLost, WarmProcess
from ..._processes.starter import Order
from ..._processes.surroundings import Surroundings
from ..protocol.job import START_AFRESH, Job, rank_file

_CHILD = f"{__name__.rpartition('.parent.')[0]}.child"
_OF_EVERY_SERVER = (f"{_CHILD}.server", f"{_CHILD}.main", "torchtestkit._cases.multiprocess")


class Launcher:
    def __init__(self) -> None:
        self._owner = os.getpid()
        self._warm: WarmProcess | None = None
        self._is_early = False
        """Whether the warm process had a head start and has yet to serve, and so is in doubt."""
        self._switches: dict[str, str] = {}
        """The warm process imported torch with these values of torch's environment variables."""
        self._server: ChildOfWarm | None = None
        self._served: tuple[str, bool] | None = None
        """This holds the server's test file, and whether the server forks."""
        self._hazards: dict[str, str] = {}
        """This maps each test file that rules forking out to the reason why."""
        self._announced: set[str] = set()
        self._of_ranks: dict[str, None] | None = {}
        """Ranks have imported these modules. The value is `None` once preloading proves unsafe."""
        self._of_servers: dict[str, None] | None = {}
        """Test files have imported these libraries.

        `None` again means that preloading is unsafe.
        """
        self._of_latest_server: list[str] = []
        if (ready := standby.take()) is not None:
            self._warm, self._switches = ready[0], _torch_switches(ready[1])
        atexit.register(self.close)

    def start_early(self, modules: Iterable[str]) -> None:
        """Starts the warm process before there is a job, and has it import these parts of torch.

        Whatever goes wrong here will go wrong again for the first job, and be reported then.
        """
        with contextlib.suppress(UsageError, OSError, ServerLost), _settings.previewed():
            may_fork = _settings.current().start_method != "spawn"
            if self._warm is None and may_fork and not fork_safety.platform_hazard():
                surroundings = Surroundings.of_this_process()
                self._warm = WarmProcess(surroundings, start=runner_fork.start)
                self._is_early, self._switches = True, _torch_switches(surroundings)
                preload = [*_OF_EVERY_SERVER, *filter(libraries.is_core, modules)]
                self._warm.tell(Order("", [], True, preload, vars(surroundings)))

    def start(self, job: Job, folder: Path) -> tuple[Remote, list[int]]:
        """Starts the ranks. Returns the server that will report their exits, and their pids."""
        while True:  # Each refusal rules out its own cause, so this loop ends.
            fork = self._may_fork(job)
            try:
                server = self._server_for(job, fork)
                answer = server.start(self._order(job, folder, fork))
            except Refused as refusal:
                self._give_way(job, str(refusal))
            except BaseException:
                self.close()
                raise
            else:
                if self._of_servers is not None:
                    self._of_servers |= dict.fromkeys(answer.get("libraries", ()))
                self._of_latest_server = answer.get("libraries", [])
                self._is_early = False
                return server, answer["pids"]

    def learn(self, modules: list[str]) -> list[str]:
        """Notes the modules that ranks have imported, so that the server can preload them.

        An optimizer's first step, for example, imports 800 modules. Returns the parts of torch
        and its kin that the latest job's server and ranks had to import.
        """
        if self._of_ranks is not None:
            self._of_ranks |= dict.fromkeys(filter(libraries.is_core, modules))
        core = list(filter(libraries.is_core, [*self._of_latest_server, *modules]))
        standby.imported_by_ranks.update(dict.fromkeys(core))
        return core

    def tear_down_session(self) -> list[Message]:
        """Has the server tear down the fixtures that it holds. Returns the events of that."""
        if self._server is None or not self._server.answers():
            return []
        try:
            return list(self._server.start(Order("", [], False, [], {}))["events"])
        except BaseException:
            self.close()
            raise

    def discard_server(self) -> None:
        if self._server is not None and self._owner == os.getpid():
            self._server.close()
        self._server = None

    def close(self) -> None:
        self.discard_server()
        if self._warm is not None and self._owner == os.getpid():
            self._warm.close()
        self._warm, self._is_early = None, False

    def _server_for(self, job: Job, fork: bool) -> Remote:
        switches, served = _torch_switches(job.surroundings), (job.module.file, fork)
        if self._warm is None or switches != self._switches or not self._warm.answers():
            self.close()
            self._warm, self._switches = WarmProcess(job.surroundings), switches
        if self._server is None or served != self._served or not self._server.answers():
            self.discard_server()
            preload = [*(self._of_servers or ()), *(self._of_ranks or ())]
            self._server = ChildOfWarm(
                self._warm, f"{_CHILD}.server", job.surroundings, fork=fork, preload=preload
            )
            self._served = served
        return self._server

    def _order(self, job: Job, folder: Path, fork: bool) -> Order:
        children = [
            {
                "name": rank,
                "arguments": [str(folder), rank],
                "output": str(rank_file(folder, rank, "stderr")),
            }
            for rank in job.ranks
        ]
        preload = list(self._of_ranks or ())
        return Order(f"{_CHILD}.main", children, fork, preload, vars(job.surroundings))

    def _give_way(self, job: Job, refusal: str) -> None:
        if self._is_early and refusal != START_AFRESH:
            self.close()
            return
        if refusal != "preload":
            if refusal != START_AFRESH:
                self._hazards[job.module.file] = refusal
            self.discard_server()
            return
        if self._of_servers and self._server is None:  # It was the warm process that refused.
            self._of_servers = None
        elif self._of_ranks:
            self._of_ranks = None
        else:
            self._hazards[job.module.file] = "importing torch makes forking unsafe"
        self.close()

    def _may_fork(self, job: Job) -> bool:
        method, file = _settings.current().start_method, job.module.file
        hazard = fork_safety.platform_hazard() or self._hazards.get(file)
        if method == "spawn" or hazard is None:
            return method != "spawn"
        if method == "fork":
            raise UsageError(f"TORCHTESTKIT_START_METHOD=fork, but {hazard}. Use auto or spawn.")
        if hazard not in self._announced:
            self._announced.add(hazard)
            text = f"torchtestkit starts ranks as fresh interpreters, which is slower: {hazard}."
            caution(text, file)
        return False


def _torch_switches(surroundings: Surroundings) -> dict[str, str]:
    """Returns torch's variables. Many are read at import, so a warm process serves one set."""
    return {
        name: value
        for name, value in surroundings.environ.items()
        if name.startswith(("TORCH", "PYTORCH_")) and not name.endswith("_CACHE_DIR")
    }


@functools.cache
def launcher_of(pid: int) -> Launcher:
    """Returns the launcher of process `pid`. A forked process must not use its parent's server."""
    return Launcher()
