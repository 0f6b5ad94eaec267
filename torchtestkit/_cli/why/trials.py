"""Makes the trials of `why`, each in a fresh fork of a warm process."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from ..._base.errors import UsageError, suggest
from ..._base.paths import short_path
from ..._base.words import counted
from ..._outcomes import rerun
from ..._processes import janitor
from ..._processes.runners.pool import Runners
from ..._unittest.run_command import starting
from .inquiry import Neighbour

_TRIAL = f"{__package__}.trial"
# A retry would hide the failure, and the trials are no part of a report.
_ALWAYS = {"TORCHTESTKIT_RETRIES": "0", "TORCHTESTKIT_REPORT": ""}


class Trials:
    def __init__(self, test: str, arguments: Sequence[str]) -> None:
        self.test, self._arguments, self.runs = test, list(arguments), 0
        self._runners = Runners([_TRIAL, *starting.HELD])
        self._folder = janitor.lasting_folder()
        self._own: Neighbour | None = None
        self._path: list[str] = []
        """Discovery has put these folders on the path."""
        self._latest: dict[str, Any] = {}
        self._is_adopted = False

    def close(self) -> None:
        self._runners.close()

    def fails(self, company: Sequence[Neighbour] = (), seed: int | None = None) -> bool:
        if self._own is None:
            told = self._try("alone", {"arguments": [self.test]})
            if self._own is not None:
                return self._verdict(told)
            # The name may need the selection's path, or have dots that split it.
            self._try("", {"arguments": self._arguments, "tests": []})
            if self._own is None:
                raise self._unknown()
        everyone = [*company, self._own]
        modules = list(dict.fromkeys(each.module for each in everyone))
        tests = [each.test for each in everyone if each.test]
        title = f"after {counted(len(company), 'other')}" if company else "alone"
        orders = {"arguments": modules, "tests": tests, "observes": 0 < len(company) < 10}
        return self._verdict(self._try(title, orders, seed))

    def company(self) -> list[Neighbour] | None:
        told = self._try("after all that come before it", {"arguments": self._arguments})
        if not told.get("module"):
            raise self._unknown()
        if not self._verdict(told):
            return None
        tests = [Neighbour(*each) for each in told["tests"]]
        earlier = tests[: [each.test for each in tests].index(self.test)]
        # The module of an earlier test is imported with that test, if at no other time.
        later = {each.module for each in tests} - {e.module for e in earlier} - {told["module"]}
        return [*map(Neighbour, sorted(later)), *earlier]

    def state_left(self) -> list[str]:
        return list(self._latest.get("state", ()))

    def command(self, company: Sequence[Neighbour] = (), seed: int | None = None) -> str:
        assert self._own is not None
        everyone = [*company, self._own]
        names = [each.test or each.module for each in everyone]
        if any(n.test is None or n.test.count(".") > n.module.count(".") + 2 for n in everyone):
            names = list(dict.fromkeys(each.module for each in everyone))
            names += [w for n in everyone if n.test for w in ("-k", f"*{glob.escape(n.test)}")]
        variables = {} if seed is None else {"TORCHTESTKIT_SEED": str(seed)}
        if self._path:
            given = filter(None, [os.environ.get("PYTHONPATH")])
            variables["PYTHONPATH"] = os.pathsep.join([*map(short_path, self._path), *given])
        runner = ("torchtestkit", "run") if self._is_adopted else ("unittest",)
        return rerun.command("-m", *runner, *names, whole_run=False, **variables)

    def _try(self, title: str, orders: dict[str, Any], seed: int | None = None) -> dict[str, Any]:
        (file := self._folder / "told").unlink(missing_ok=True)
        orders = orders | {"test": self.test, "path": self._path, "file": str(file)}
        variables = _ALWAYS | ({} if seed is None else {"TORCHTESTKIT_SEED": str(seed)})
        runner = self._runners.start(_TRIAL, [orders], variables)
        try:
            while runner.returncode is None:  # The runner's watchdog keeps every deadline.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    runner.wait()
        finally:
            runner.kill()
        records = file.read_text("ascii").splitlines() if file.exists() else []
        self._latest = told = {k: v for line in records for k, v in json.loads(line).items()}
        if "misuse" in told:
            raise UsageError(told["misuse"])
        if told.get("module"):
            self._own, self._is_adopted = Neighbour(told["module"], self.test), told["is_adopted"]
            self._path = list(dict.fromkeys([*self._path, *told["path"]]))
        if title and told.get("module"):
            self.runs += 1
            self._show(title if seed is None else f"with seed {seed}", told)
        return told

    def _show(self, title: str, told: dict[str, Any]) -> None:
        """A seed that passes is no news, and there may be a hundred of those."""
        verdict = told.get("verdict") or ("crashes" if told.get("started") else "is not reached")
        if verdict != "passes" or not title.startswith("with seed"):
            print(f"Run {self.runs}, {title}: it {verdict}.", file=sys.stderr, flush=True)

    def _verdict(self, told: dict[str, Any]) -> bool:
        if "skipped" in told and self.runs == 1:
            raise UsageError(f"{self.test} is skipped here: {told['skipped']}")
        if "verdict" not in told and not told.get("started"):
            last = told.get("latest") or "the loading of the tests"
            raise UsageError(f"{last} ended the process before {self.test} ran. Leave it out.")
        return told.get("verdict") not in ("passes", "is skipped")

    def _unknown(self) -> UsageError:
        ids = [test for _, test in self._latest.get("tests", ())]
        variants = [test for test in ids if test.rpartition(".")[2].startswith(self._method)]
        guess = suggest(self.test, variants or ids).partition("Known: ")[0] if ids else ""
        hint = guess or (f'Did you mean "{variants[0]}"?' if variants else "list prints the ids.")
        errors = "".join(f"\n{error}" for error in self._latest.get("errors", ())[:1])
        return UsageError(f"{self.test} is none of the selected tests. {hint}{errors}")

    @property
    def _method(self) -> str:
        return self.test.rpartition(".")[2]
