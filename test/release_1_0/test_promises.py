"""What worked on release 1.0 still does, and the files that it wrote still open whole."""

import dataclasses
import importlib.util
import json
import unittest

import torch

import torchtestkit
from test.release_1_0 import observe
from test.release_1_0.observe import HERE, RECORDED
from test.support import ABSENT, RUNNERS, by_tier, needs, slow_tier
from torchtestkit._ci.journal import reader

JOURNAL = RECORDED / "journal.jsonl"


def recorded(name):
    return json.loads((RECORDED / f"{name}.json").read_text("utf-8"))


def broken_calls(old, new):
    """Yields the ways in which a call that fits the `old` parameters may not fit the `new` ones."""

    def split(words):
        """Gives the names that go by position, the default of each name, and `*` and `**`."""
        words = [word for word in words if word.lstrip("/") != "self"]
        stop = next((n for n, word in enumerate(words) if word[0] == "*"), len(words))
        defaults = dict(word.partition("=")[::2] for word in words if word[0] != "*")
        stars = {word.count("*") for word in words if word[0] == "*" and word != "*"}
        return [word.partition("=")[0] for word in words[:stop]], defaults, stars

    (old_order, old_defaults, old_stars), (order, defaults, stars) = split(old), split(new)
    for name, now in zip(old_order, [*order, *[None] * len(old_order)], strict=False):
        if now != name and not (now and name[0] == "/"):  # Such a name was never spelled.
            yield f"{name} has lost its position"
    if 1 in old_stars and len(order) > len(old_order):
        yield "a new parameter takes the first of the *arguments"
    yield from (f"{'*' * count}arguments are gone" for count in old_stars - stars)
    for name, default in old_defaults.items():
        if name[0] != "/" and (name not in defaults or default not in ("", defaults[name])):
            yield f"{name} is gone, or has another default"
    for name in defaults.keys() - old_defaults.keys() - set(order[: len(old_order)]):
        if not defaults[name]:
            yield f"{name} is new, and has no default"


class TestSurface(unittest.TestCase):
    maxDiff = None

    def check_kept(self, old, new):
        self.assertEqual({key: new.get(key) for key in old}, old)

    def test_every_name_takes_the_arguments_that_it_took(self):
        broken = {}
        for name, old in recorded("parameters").items():
            if "numpy" in name and "numpy" in ABSENT:
                continue
            new = observe.parameters(observe.find(name))
            if old is not None and (found := list(broken_calls(old, new or []))):
                broken[name] = found
        self.assertEqual(broken, {})

    def test_a_change_that_breaks_a_call_is_noticed(self):
        old = ["a", "b=1", "*", "c=2", "**rest"]
        for new in ("b=1 a * c=2 **r", "a b=3 * c=2 **r", "a b=1 **r", "a b=1 c=2", "a b c=2 **r"):
            self.assertTrue(list(broken_calls(old, new.split())), new)
        self.assertTrue(list(broken_calls(old, [*old, "d"])))
        self.assertEqual(list(broken_calls(old, ["a=0", "b=1", "c=2", "d=3", "**other"])), [])

    def test_a_star_import_gives_every_name(self):
        paths = [name.partition(":") for name in recorded("parameters")]
        names = {path for module, _, path in paths if module == "torchtestkit" and "." not in path}
        self.assertLessEqual(names, set(torchtestkit.__all__))

    def test_constants(self):
        old = recorded("constants")
        fields = old.pop("Variant")
        new = [field.name for field in dataclasses.fields(torchtestkit.Variant)]
        self.assertEqual(new[: len(fields)], fields)
        self.check_kept(old, {name: observe.constant(observe.find(name)) for name in old})

    def test_switches_as_variables_keys_and_flags(self):
        self.check_kept(recorded("settings"), observe.settings())

    def test_command_lines(self):
        self.check_kept(recorded("command_lines"), observe.command_lines())


class TestUsersFiles(unittest.TestCase):
    maxDiff = None

    def check(self, name, paths, runners, **switches):
        for runner in runners:
            with observe.project_of(*paths) as project:
                run, found = observe.verdicts(project, runner, **switches)
            expected = recorded(name)
            if importlib.util.find_spec("transformers"):  # The recording was made without it.
                expected |= {test: "pass" for test in expected if test.startswith("test_llama.")}
            self.assertEqual(found, expected, run)

    def test_ids_seeds_verdicts_and_known_failures(self):
        self.check("variants", [HERE / "variants.py"], by_tier("unittest", "pytest", "run"))

    @needs("pytest")
    def test_pytests_ids_and_the_shard_of_each(self):
        old = recorded("selected")
        with observe.project_of(HERE / "variants.py") as project:
            self.assertEqual(observe.selected(project, TORCHTESTKIT_SHARD="2/3"), old["2/3"])

    @slow_tier
    @needs("pytest")
    def test_the_ids_of_compiled_variants(self):
        with observe.project_of(HERE / "variants.py") as project:
            found = observe.selected(project, TORCHTESTKIT_COMPILE="both")
        self.assertEqual(found, recorded("selected")["both"])

    @slow_tier
    def test_the_manuals_examples(self):
        self.check("manual", list(HERE.glob("manual/*.py")), RUNNERS, PYTORCH_TEST_WITH_SLOW="1")

    @slow_tier
    @unittest.skipIf(torch.__version__ < "2.13", "an older torch skips some of them")
    def test_the_examples(self):
        paths = list(HERE.glob("examples/*.py"))
        self.check("examples", paths, RUNNERS, PYTORCH_TEST_WITH_SLOW="1")


class TestJournal(unittest.TestCase):
    maxDiff = None

    def test_every_record_is_read(self):
        records = list(map(json.loads, JOURNAL.read_text("utf-8").splitlines()))
        (run,) = reader.read([str(JOURNAL)])
        finished = [record for record in records if "finish" in record]
        self.assertEqual(list(run.results), [record["finish"] for record in finished])
        for record in finished:
            result = run.results[record["finish"]]
            self.assertEqual(result.verdict.value, record["verdict"])
            for key in record.keys() - {"finish", "verdict", "known", "compile"}:
                self.assertEqual(getattr(result, key), record[key], key)
        self.assertEqual((run.has_ended, run.pending), (True, {}))

    def test_the_reports_say_what_they_said(self):
        for name, text in observe.reports(JOURNAL).items():
            self.assertEqual(text, (RECORDED / name).read_text("utf-8"), name)
