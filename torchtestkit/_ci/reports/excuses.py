"""Writes the entries of a known-failures file that would excuse a run's failures."""

from __future__ import annotations

import glob
import json
import re
from collections.abc import Iterator

from ..._outcomes.events import STALE
from ..journal.reader import Result
from .causes import first_failure, headline
from .document import printable
from .merge import Merged


def as_known_failures(merged: Merged) -> Iterator[str]:
    releases = {job: _release(facts.get("torch", "")) for job, facts in merged.jobs.items()}
    failed = {result.test for result in merged.results if result.is_problem}
    by_test: dict[str, list[Result]] = {test: [] for test in sorted(failed)}
    for result in merged.results:
        by_test.get(result.test, []).append(result)
    for test, results in by_test.items():
        problems = [result for result in results if result.is_problem]
        bad = {releases[result.job]: result for result in problems}
        if problems[0].source is None:
            yield f"# {_quoted(test)} failed, but is a fixture, an import or not the kit's.\n\n"
        elif not problems[0].failures or STALE in first_failure(problems[0])["message"]:
            yield f"# {_quoted(test)} passes now. Remove its entry or its mark.\n\n"
        elif bad.keys() == {releases[result.job] for result in results}:
            yield _entry(problems[0], None)
        else:
            yield from (_entry(result, release) for release, result in sorted(bad.items()))


def _entry(result: Result, release: str | None) -> str:
    failure = first_failure(result)
    reason = f"{failure['type']}: {headline(failure)}".removesuffix(": ")
    lines = [
        "[[known]]",
        f"test = {_quoted(glob.escape(result.test))}",
        f"reason = {_quoted(reason)}",
    ]
    if result.test.rpartition(".")[2] == (result.source or "").rpartition(".")[2]:
        # This id is also the source's name, which would match the compiled variant too.
        lines.append("compiled = false")
    lines += [f'torch = "=={release}.*"'] if release else []
    # No expected failure covers a crash, a timeout or a fixture.
    lines += [] if all(each.get("in_body") for each in result.failures or ()) else ["skip = true"]
    return "\n".join(lines) + "\n\n"


def _release(version: str) -> str:
    return ".".join(re.findall(r"\d+", version)[:2])


def _quoted(text: str) -> str:
    return json.dumps(printable(text), ensure_ascii=False)
