"""Renders merged results as JUnit XML, with one suite for each job."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any
from xml.sax.saxutils import escape, quoteattr

from ..._outcomes.events import Kind
from ..journal.reader import Result
from .causes import first_failure
from .document import printable
from .merge import Merged

_TAGS = {
    Kind.FAILURE: "failure",
    Kind.UNEXPECTED_SUCCESS: "failure",
    Kind.ERROR: "error",
    Kind.SKIP: "skipped",
    Kind.EXPECTED_FAILURE: "skipped",
}


def as_junit(merged: Merged) -> Iterator[str]:
    yield '<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="torchtestkit">\n'
    for job, facts in merged.jobs.items():
        results = [result for result in merged.results if result.job == job]
        tags = Counter(_TAGS.get(result.verdict) for result in results)
        seconds = sum(result.seconds for result in results)
        counts = {"failures": tags["failure"], "errors": tags["error"], "skipped": tags["skipped"]}
        about = _attributes(name=job, tests=len(results), **counts, time=f"{seconds:.3f}")
        yield f"<testsuite{about}>\n"
        properties = (f"<property{_attributes(name=k, value=v)}/>" for k, v in facts.items())
        yield f"<properties>{''.join(properties)}</properties>\n"
        yield from map(_case, results)
        yield "</testsuite>\n"
    if merged.gaps:  # Or whatever reads this file would call a killed run green.
        about = _attributes(name="incomplete", tests=len(merged.gaps), errors=len(merged.gaps))
        yield f"<testsuite{about}>\n"
        for number, gap in enumerate(merged.gaps, 1):
            names = _attributes(classname="incomplete", name=f"gap {number}")
            yield f"<testcase{names}><error{_attributes(message=gap)}/></testcase>\n"
        yield "</testsuite>\n"
    yield "</testsuites>\n"


def _case(result: Result) -> str:
    path, bracket, parameters = result.test.partition("[")
    owner, _, name = path.rpartition(".")
    names = _attributes(
        classname=owner, name=name + bracket + parameters, time=f"{result.seconds:.3f}"
    )
    tag = _TAGS.get(result.verdict)
    if tag is None:
        inside = "".join(map(_flaky_failure, result.flaky or ()))
    elif tag == "skipped":
        inside = f"<skipped{_attributes(type=result.verdict.value, message=result.reason)}/>"
    else:
        first = first_failure(result)
        text = escape(printable("\n".join(failure["text"] for failure in result.failures or ())))
        inside = f"<{tag}{_attributes(type=first['type'], message=first['message'])}>{text}</{tag}>"
    if result.output:
        inside += f"<system-out>{escape(printable(result.output))}</system-out>"
    return f"<testcase{names}>{inside}</testcase>\n" if inside else f"<testcase{names}/>\n"


def _flaky_failure(failure: dict[str, Any]) -> str:
    """Uses Maven Surefire's element, which CI systems read as a failure that a pass followed."""
    about = _attributes(type=failure["type"], message=failure["message"])
    trace = escape(printable(failure["text"]))
    return f"<flakyFailure{about}><stackTrace>{trace}</stackTrace></flakyFailure>"


def _attributes(**values: object) -> str:
    return "".join(f" {name}={quoteattr(printable(str(value)))}" for name, value in values.items())
