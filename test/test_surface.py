"""What is promised besides `torchtestkit`'s own names, and that the reference has all of it."""

import argparse
import inspect
import re
import unittest

import torchtestkit
from test.support import ROOT
from torchtestkit import __main__, strategies
from torchtestkit._base.compat_names import offered
from torchtestkit._settings.table import SHORTHANDS, SWITCHES

REFERENCE = (ROOT / "docs/reference.md").read_text(encoding="utf-8")

COMMANDS = {
    "env": "--expect",
    "doctor": "--json",
    "run": "--jobs --failed --after --max-restarts",
    "list": "--skips --lines",
    "watch": "--jobs",
    "why": "--seeds",
    "report": "--markdown --known-failures --junit --html",
    "compare": "--max-slowdown --noise --markdown",
    "migrate": "--check --diff",
}
KEYS = """
    slow skip-fast adopt simulate devices dtypes seed timeout retries strict-state leak-check
    start-method max-world-size
    compile compile-backend compile-paths compile-fullgraph compile-dynamic compile-triage
    shard timings report known-failures
"""
PYTORCHS_VARIABLES = {
    "slow": ("PYTORCH_TEST_WITH_SLOW", "RUN_SLOW"),
    "skip-fast": ("PYTORCH_TEST_SKIP_FAST",),
}
STRATEGIES = ["LAYOUTS", "broadcastable_shapes", "dtypes", "shapes", "tensors"]


def rows(heading):
    """The cells of the rows that start with code, in one section of the reference."""
    section = REFERENCE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return [line.strip("| ").split(" | ") for line in section.splitlines() if line[:3] == "| `"]


def code_in(cell):
    return re.findall("`(.*?)`", cell)


class TestSurface(unittest.TestCase):
    maxDiff = None

    def test_commands_and_their_flags(self):
        found = {}
        for name, command in __main__._COMMANDS.items():
            command.add_arguments(parser := argparse.ArgumentParser(add_help=False))
            found[name] = set(re.findall(r"(?m)^  (--[\w-]+)", parser.format_help()))
        usages = [code_in(row[0])[0] for row in rows("Command line")]
        documented = {usage.split()[0]: set(re.findall(r"--[\w-]+", usage)) for usage in usages}
        self.assertEqual(found, {name: set(flags.split()) for name, flags in COMMANDS.items()})
        self.assertEqual(documented, found)

    def test_switches(self):
        found = {switch.key: switch.variables for switch in SWITCHES}
        usual = {key: (f"TORCHTESTKIT_{key.upper().replace('-', '_')}",) for key in KEYS.split()}
        documented = {code_in(row[1])[0]: tuple(code_in(row[0])) for row in rows("Switches")}
        self.assertEqual(found, usual | PYTORCHS_VARIABLES)
        self.assertEqual(documented, found)
        self.assertEqual([switch.flag for switch in SWITCHES], [f"--ttk-{key}" for key in found])
        self.assertCountEqual(
            SHORTHANDS, re.findall(r"`(PYTORCH_TEST_WITH_(?!SLOW)\w+)`", REFERENCE)
        )

    def test_strategies_and_their_arguments(self):
        found = {
            name: list(inspect.signature(value).parameters) if callable(value) else []
            for name, value in vars(strategies).items()
            if not name.startswith(("_", "@py"))  # pytest adds those to a plugin's package.
        }
        calls = [re.sub(r"=[^,)]*", "", code_in(row[0])[0]) for row in rows("Strategies")]
        documented = {name: rest for name, *rest in (re.findall(r"\w+", call) for call in calls)}
        self.assertEqual((sorted(found), sorted(strategies.__all__)), (STRATEGIES, STRATEGIES))
        self.assertEqual(documented, found)

    def test_compat_has_the_names_that_the_reference_lists(self):
        documented = {code_in(module)[0]: set(code_in(names)) for module, names in rows("Compat")}
        self.assertEqual(documented.keys(), offered().keys())
        for module, names in offered().items():
            self.assertEqual(documented[module], names, module)

    def test_the_reference_has_what_the_classes_add(self):
        for cls in (torchtestkit.MultiProcessTestCase, torchtestkit.OperatorTestCase):
            own = (vars(base) for base in cls.__mro__ if base.__module__.startswith("torchtestkit"))
            names = {name for each in own for name in each if not name.startswith("_")}
            names -= set(dir(unittest.TestCase))
            words = set(re.findall(r"\w+", " ".join(code_in(REFERENCE))))
            self.assertEqual(names - words, set(), cls)
