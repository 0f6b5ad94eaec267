"""`EXPECTTEST_ACCEPT=1` with variants, ranks and workers."""

import codecs
import stat
import unittest

from hypothesis import example, given, settings
from hypothesis import strategies as st

from test.support import Project, slow_tier
from torchtestkit._expect.literals import Source

SAMPLE = '''
    def fail():
        raise ValueError("two\\nlines")

    class Variants(DeviceTestCase):
        @dtypes(torch.float32, torch.int64)
        def test_several(self):
            self.assertExpectedInline("a\\nb\\nc", """""")
            self.assertExpectedInline(
                "short", """\\
    was
    long"""
            )
            self.assertExpectedRaisesInline(ValueError, fail, "")

        def check(self, x, expected):
            for _ in range(2):
                self.assertExpectedInline(f"{(x + 1).tolist()}\\n", expected, skip=1)

        @always_compile
        def test_through_a_helper(self):
            for _ in range(2):
                self.check(torch.ones(1), """""")

    class Ranks(MultiProcessTestCase):
        @world_sizes(2, 3)
        def test_it(self):
            self.assertExpectedInline("on\\nall ranks: é", """""")
            if self.rank == 1:
                self.assertExpectedInline("on\\nrank 1", """old""")

    from torchtestkit.compat import common_utils

    class Migrated(common_utils.TestCase):
        def test_it(self):
            self.assertExpectedInline("same", """same\\n# stays""", ignore_comments=True)
            self.assertExpectedInline("new", """old\\n# goes""", ignore_comments=True)

    class Disagree(TestCase):
        @parametrize("n", [1, 2])
        def test_it(self, n):
            self.assertExpectedInline(str(n), """1""")  # stays

    class RanksDisagree(MultiProcessTestCase):
        def test_it(self):
            self.assertExpectedInline(str(self.rank), """neither""")
'''
ENV = {"TORCHTESTKIT_COMPILE_BACKEND": "eager"}


class TestAccept(unittest.TestCase):
    def check(self, runner):
        with Project(SAMPLE) as project:
            file = project.path / "test_sample.py"
            file.chmod(0o754)
            accepting = project.run(runner, env=ENV | {"EXPECTTEST_ACCEPT": "1"})
            text, mode = file.read_text("utf-8"), stat.S_IMODE(file.stat().st_mode)
            after = project.run("unittest", env=ENV)
        for run in (accepting, after):
            failed = [name.partition(".")[0] for name, v in run.verdicts.items() if v != "pass"]
            self.assertCountEqual(failed, ["Disagree", "RanksDisagreeCPU"], run)
        self.assertIn("disagree about the expectation at test_sample.py:", accepting.output)
        self.assertIn("Accepted 7 expectations in test_sample.py", accepting.output)
        for kept in ('"""1""")  # stays', '"""neither"""', '"""\\\non\nrank 1"""'):
            self.assertIn(kept, text)
        self.assertEqual((text.count("# stays"), text.count("# goes")), (2, 0))
        self.assertEqual(mode, 0o754)

    def test_unittest(self):
        self.check("unittest")

    @slow_tier
    def test_xdist(self):
        self.check("xdist")

    @slow_tier
    def test_what_cannot_be_accepted_is_said(self):
        source = """
            class T(TestCase):
                def test_1_variable(self):
                    expected = ""
                    self.assertExpectedInline("a b".replace(" ", ""), expected)

                def test_2_edited(self):
                    with open(__file__, "r+") as file:
                        text = file.read()
                        file.seek(0)
                        file.write("added = 'meanwhile'" + os.linesep + text)
                    self.assertExpectedInline("new", "old")

                @xfail("is wrong")
                def test_3_known(self): self.assertExpectedInline("wrong", "right")
        """
        with Project(source) as project:
            run = project.run("run", env={"EXPECTTEST_ACCEPT": "1"})
            self.assertIn('("new", "old")', (project.path / "test_sample.py").read_text())
        self.assertEqual(run.verdicts["T.test_3_known"], "xfail")
        self.assertIn("must be a string literal", run.texts["T.test_1_variable"])
        self.assertIn("Accepted nothing in test_sample.py: it was changed", run.output)


class TestSource(unittest.TestCase):
    @settings(derandomize=True, database=None, deadline=None)
    @given(st.text("'\"\\\n\r\x0c é\u2028\x00a€") | st.text(), st.sampled_from(['""', "r''''''"]))
    @example('""""', '""')
    def test_any_text_can_be_written_and_nothing_else_changes(self, value, literal):
        for head, encoding in [(codecs.BOM_UTF8, "utf-8"), (b"# coding: latin-1\r\n", "latin-1")]:
            before = head + "x = 1 # \x0c\r\nexpect('é', ".encode(encoding)
            after = ")  # é\r\n".encode(encoding)
            source = Source(before + literal.encode() + after)
            number = source.find(before.count(b"\n") + 1, "")
            edited = source.with_literals({number: value})
            self.assertEqual(Source(edited).value(number), value)
            self.assertTrue(edited.startswith(before) and edited.endswith(after))
            self.assertEqual(edited.count(b"\n"), edited.count(b"\r\n"))
