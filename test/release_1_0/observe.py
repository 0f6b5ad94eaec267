"""Observes the release that is installed, in ways that work on 1.0 and on every later one.

`recorded/` holds what release 1.0 gave. It was written by running this file as a module, with
1.0's `torchtestkit` package in place of today's. Never record it again with a later release.
"""

import argparse
import dataclasses
import importlib
import inspect
import json
import re
import sys
import tempfile
import unittest
from pathlib import Path

import torchtestkit
from test._ci.journals import command
from test.support import Project
from torchtestkit import __main__
from torchtestkit._settings.sources import load
from torchtestkit._settings.table import SWITCHES

HERE = Path(__file__).parent
RECORDED = HERE / "recorded"

SWITCH_VALUES = {
    "slow": ["yes", "0"],
    "skip-fast": ["ON"],
    "devices": ["cpu,cuda", "sim"],
    "compile": ["off", "only", "both"],
    "compile-backend": ["aot_eager"],
    "compile-paths": ["/"],
    "compile-fullgraph": ["true"],
    "compile-dynamic": ["auto", "on", "0"],
    "compile-triage": ["no", ""],
    "seed": ["-7", ""],
    "timeout": ["1.5"],
    "strict-state": ["1"],
    "leak-check": ["1"],
    "start-method": ["auto", "fork", "spawn"],
    "max-world-size": ["4"],
    "report": ["/"],
    "shard": ["2/4"],
    "timings": ["/"],
    "known-failures": ["/"],
}
SHORTHANDS = [f"PYTORCH_TEST_WITH_{name}" for name in ("DYNAMO", "AOT_EAGER", "INDUCTOR")]
COMMAND_LINES = [
    "run",
    "run --after a.B.c --max-restarts 3 -v -f -k word",
    "env",
    "env --expect nightly",
    "report a b",
    "report a --markdown --junit j.xml --html r.html",
    "report a --known-failures",
    "compare a b",
    "compare a b --max-slowdown 50% --noise 0.5 --markdown",
    "migrate a b --check",
    "migrate a --diff",
]
ENV = {
    "TORCHTESTKIT_COMPILE_BACKEND": "eager",
    "TORCHTESTKIT_KNOWN_FAILURES": "known.toml",
    "TORCHTESTKIT_REPORT": "out",
}


def find(name):
    """Returns what a name such as `torchtestkit:TestCase.assertEqual` stands for."""
    module, _, path = name.partition(":")
    found = importlib.import_module(module)
    for step in path.split("."):
        found = getattr(found, step)
    return found


def parameters(value):
    """Lists a function's parameters as its `def` has them, or gives `None` if it is not the kit's.

    A default that is no plain constant is written as `...`.
    """
    if inspect.isclass(value):
        value = value.__init__
    if not (inspect.isroutine(value) and "torchtestkit" in str(getattr(value, "__module__", ""))):
        return None
    found = []
    for each in inspect.signature(value).parameters.values():
        text = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "") + each.name
        if each.default is not each.empty:
            is_plain = isinstance(each.default, bool | int | float | str | None)
            text += f"={each.default!r}" if is_plain else "=..."
        if each.kind is each.KEYWORD_ONLY and not any(word[0] == "*" for word in found):
            found.append("*")
        found.append(f"/{text}" if each.kind is each.POSITIONAL_ONLY else text)
    return found


def constant(value):
    """Returns the text of a dtype group or of a class's setting, and `None` for anything else."""
    return repr(value) if isinstance(value, tuple | bool | int | str | None) else None


def settings():
    """Returns what each spelling of each switch gives: a variable, a key and a pytest flag."""

    def read(name, flags=None, environ=None, table=""):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "pyproject.toml").write_text(f"[tool.torchtestkit]\n{table}")
            value = getattr(load(flags or {}, environ or {}, [Path(folder)]), name)
        return re.sub(r'"[A-Z]:\\\\"', '"/"', json.dumps(value))  # Windows' root has a drive.

    found = {}
    for switch in SWITCHES:
        name, key = switch.name, switch.key
        found[f"{key} by default"] = read(name)
        for text in SWITCH_VALUES.get(key, ()):
            found[f"{switch.flag}={text}"] = read(name, flags={name: text})
            found[f'{key} = "{text}"'] = read(name, table=f'{key} = "{text}"')
            for variable in switch.variables:
                found[f"{variable}={text}"] = read(name, environ={variable: text})
    for variable in SHORTHANDS:
        for name in ("compile", "compile_backend"):
            found[f"{name} under {variable}"] = read(name, environ={variable: "1"})
    return found


def command_lines():
    """Returns what each command makes of its arguments, and what it leaves to `unittest`."""
    found = {}
    for line in COMMAND_LINES:
        name, *arguments = line.split()
        __main__._COMMANDS[name].add_arguments(parser := argparse.ArgumentParser())
        parsed, rest = parser.parse_known_args(arguments)
        for key, value in (vars(parsed) | {"the rest": rest}).items():
            found[f"{line}: {key}"] = json.dumps(value, default=str)
    return found


def project_of(*paths):
    """Returns a project in which each of these files is a test module."""
    files = {f"test_{path.name}": path.read_text("utf-8") for path in paths}
    files |= {"known.toml": (HERE / "known.toml").read_text("utf-8"), "pyproject.toml": ""}
    return Project(files=files)


def verdicts(project, runner, **switches):
    """Runs the project, and returns the verdict of each id in its journal."""
    run = project.run(runner, env=ENV | switches)
    (journal,) = (project.path / "out").iterdir()
    records = map(json.loads, journal.read_text("utf-8").splitlines())
    return run, {record["finish"]: record["verdict"] for record in records if "finish" in record}


def selected(project, **switches):
    """Returns the ids that pytest would run."""
    run = project.command(["-m", "pytest", "--collect-only", "-q"], switches)
    return sorted(line for line in run.output.splitlines() if "::" in line)


def reports(journal):
    """Returns all that `report` makes of a journal, but for the page."""
    with tempfile.TemporaryDirectory() as folder:
        junit = Path(folder, "junit.xml")
        return {
            "report.txt": command("report", journal, "--junit", junit)[1],
            "junit.xml": junit.read_text("utf-8"),
            "excuses.toml": command("report", journal, "--known-failures")[1],
        }


def _public_names():
    reference = Path(torchtestkit.__file__).parents[1].joinpath("docs/reference.md").read_text()
    names = [f"torchtestkit:{name}" for name in torchtestkit.__all__]
    strategies = importlib.import_module("torchtestkit.strategies")
    names += [f"torchtestkit.strategies:{name}" for name in strategies.__all__]
    for module, row in re.findall(r"(?m)^\| `(\S+)` \| (.*)", reference.split("## Compat")[1]):
        names += [f"torchtestkit.compat.{module}:{name}" for name in re.findall(r"`(\w+)`", row)]
    for name in list(names):
        for base in getattr(find(name), "__mro__", ()):
            if base.__module__.startswith("torchtestkit"):
                names += [
                    f"{name}.{k}" for k in vars(base) if k[0] != "_" and hasattr(find(name), k)
                ]
    return sorted(set(names))


def _record():
    def write(name, value):
        lines = (f"{json.dumps(key)}: {json.dumps(each)}" for key, each in sorted(value.items()))
        (RECORDED / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")

    names = _public_names()
    write("parameters.json", {name: parameters(find(name)) for name in names})
    own = {name: constant(find(name)) for name in names if ".compat." not in name}
    own["Variant"] = [field.name for field in dataclasses.fields(torchtestkit.Variant)]
    write("constants.json", {name: text for name, text in own.items() if text})
    write("settings.json", settings())
    write("command_lines.json", command_lines())
    for name in ("manual", "examples"):
        with project_of(*(HERE / name).glob("*.py")) as project:
            write(f"{name}.json", verdicts(project, "unittest", PYTORCH_TEST_WITH_SLOW="1")[1])
    with project_of(HERE / "variants.py") as project:
        write("variants.json", verdicts(project, "unittest")[1])
        text = next((project.path / "out").iterdir()).read_text()
        places = {project.path: "/project", sys.prefix: "/env", HERE.parents[1]: "/kit"}
        for place, shown in (places | {Path(unittest.__file__).parents[1]: "/python"}).items():
            text = text.replace(str(place), shown)
        (RECORDED / "journal.jsonl").write_text(text)
        shards = {"2/3": selected(project, TORCHTESTKIT_SHARD="2/3")}
        write("selected.json", shards | {"both": selected(project, TORCHTESTKIT_COMPILE="both")})
    for name, text in reports(RECORDED / "journal.jsonl").items():
        (RECORDED / name).write_text(text)


if __name__ == "__main__":
    _record()
