"""`python -m torchtestkit migrate`, on files of every shape."""

import ast
import codecs
import os
import random
import re
import shutil
import subprocess
import textwrap
import unittest
from pathlib import Path
from unittest import mock

from test.support import ROOT, Project, slow_tier
from torchtestkit._base.compat_names import is_ours
from torchtestkit._cli.migration import files
from torchtestkit._cli.migration.links import hold_together
from torchtestkit._cli.migration.plan import Plan
from torchtestkit._cli.migration.text import Text


def spelt(text):
    return text.replace("OLD", "torch.testing._internal").replace("NEW", "torchtestkit.compat")


def plan(source):
    return Plan(Text(spelt(source).encode()))


SIMPLE = spelt("from OLD.common_utils import TestCase\n")
MOVED = spelt("from NEW.common_utils import TestCase\n")

# Every `OLD` becomes `NEW`, and nothing else changes.
WHOLE = [
    "from OLD.common_utils import TestCase as T, run_tests  # noqa",
    "from  OLD.common_utils  import (\n  TestCase,  # é\n\n  # b\n  run_tests,\n)\n",
    "from OLD import common_utils, common_dtype as d\nclass T(common_utils.TestCase): d.all_types",
    "from OLD.distributed import fake_pg\nfake_pg.FakeStore()",
    "import os, OLD.common_utils as c, sys\nc.run_tests()\nc.SEED = 1",
    "import torch\nimport OLD.common_utils\nx = 'é', OLD.common_utils.TestCase.foo, torch.ones",
    "import OLD.distributed.fake_pg\nf'{OLD.distributed.fake_pg.FakeStore}'",
    "def f():\n\ttry: from OLD.common_cuda import TEST_CUDA\n\texcept E: import OLD.common_cuda\n",
    "x = '\x0c\u2028'\n\x0c\nif x: y = 'é'; from OLD.common_dtype import all_types\n",
    "from \\\n  OLD.distributed._tensor.common_dtensor \\\n  import with_comms\n",
]
EDITED = {
    "from OLD.common_utils import IS_PPC, TestCase, skipIfXpu as s  # noqa\n": (
        "from OLD.common_utils import IS_PPC, skipIfXpu as s  # noqa\n"
        "from NEW.common_utils import TestCase  # noqa\n"
    ),
    "from OLD.common_utils import (  # it's why  # NOQA: E402\n  IS_PPC,  # type: ignore\n"
    "  SEED,  # noqa: F401\n  IS_S390X,\n)\n": (
        "from OLD.common_utils import (  # NOQA: E402\n"
        "    IS_PPC,  # type: ignore\n    IS_S390X,\n)\n"
        "from NEW.common_utils import (  # it's why  # NOQA: E402\n  SEED,  # noqa: F401\n)\n"
    ),
    "from OLD.common_utils import (\n  IS_PPC,\n  SEED,\n)  # usort: skip": (
        "from OLD.common_utils import IS_PPC  # usort: skip\n"
        "from NEW.common_utils import (\n  SEED,\n)  # usort: skip"
    ),
    "from OLD.common_utils import IS_PPC, SEED; x = '# noqa'": (
        "from OLD.common_utils import IS_PPC\nfrom NEW.common_utils import SEED; x = '# noqa'"
    ),
    "if 1:\r\n  from OLD.common_utils import (\r\n   IS_PPC,\r\n   SEED,  # a\r\n"
    "   IS_S390X,  # b\r\n  )": (
        "if 1:\r\n  from OLD.common_utils import IS_PPC, IS_S390X\r\n"
        "  from NEW.common_utils import (\r\n   SEED,  # a\r\n   # b\r\n  )"
    ),
    "if x: from OLD.common_utils import SEED, \\\n  IS_PPC\ny = 1\n": (
        "if x: from OLD.common_utils import IS_PPC; from NEW.common_utils import SEED\ny = 1\n"
    ),
    "from OLD import two_tensor, common_utils": (
        "from OLD import two_tensor\nfrom NEW import common_utils"
    ),
    "import OLD.common_utils\nOLD.common_utils.run_tests(torch.ones)": (
        "import torch, NEW.common_utils\nNEW.common_utils.run_tests(torch.ones)"
    ),
    "'''See OLD.'''\n# OLD\nfrom OLD.common_utils import SEED\nfrom OLD.two_tensor import A": (
        "'''See OLD.'''\n# OLD\nfrom NEW.common_utils import SEED\nfrom OLD.two_tensor import A"
    ),
}
REBASED = {
    "from OLD.jit_utils import JitTestCase as J\nclass T(J): pass\nisinstance(x, J), J.helper": (
        "from NEW import rebased\nfrom OLD.jit_utils import JitTestCase as J\n"
        "class T(rebased(J)): pass\nisinstance(x, J), J.helper"
    ),
    "from OLD import jit_utils as j\nclass T(j.JitTestCase): pass": (
        "from NEW import rebased\nfrom OLD import jit_utils as j\n"
        "class T(rebased(j.JitTestCase)): pass"
    ),
    "from OLD.common_utils import TestCase\nclass T(TestCase):\n def f(s): s.genSparseTensor()": (
        "from NEW import rebased\nfrom OLD.common_utils import TestCase\n"
        "class T(rebased(TestCase)):\n def f(s): s.genSparseTensor()"
    ),
}
DOTTED = {
    "from torch._dynamo import test_case": "from NEW.dynamo import test_case",
    "from torch._inductor.test_case import TestCase": (
        "from NEW.inductor.test_case import TestCase"
    ),
    "import torch\nOLD.common_utils.run_tests()": (
        "import torch\nimport NEW.common_utils\nNEW.common_utils.run_tests()"
    ),
    "from OLD import common_utils as c\nc.run_tests(c.IS_PPC)": (
        "import OLD.common_utils\nfrom NEW import common_utils as c\n"
        "c.run_tests(OLD.common_utils.IS_PPC)"
    ),
}
LEFT_WHOLE = {
    "from OLD.common_device_type import DeviceTypeTestBase": "DeviceTypeTestBase is not in",
    "from OLD.distributed.rpc_utils import generate_tests": "generate_tests is not in",
    "from OLD.common_utils import reparametrize": "reparametrize is not in",
    "from OLD.common_utils import xfail_inherited_tests": "xfail_inherited_tests is not in",
    "from OLD.common_utils import *": "import * hides",
    "from torch.testing import _internal": "is a package",
    "from OLD import common_utils\nf(common_utils)": "used as a value",
    "from OLD import common_utils\ncommon_utils.TEST_CUDA = False": "is assigned to",
    "mock.patch('OLD.common_utils.SEED')": "would go on naming the old module",
    "def f(self): self._join_processes()": "self._join_processes is not in",
}
STAYS = "\nfrom OLD.common_utils import reparametrize\n"
"""A file with this line is left whole."""


class TestEdits(unittest.TestCase):
    def check(self, before, after):
        self.assertEqual(plan(before).obstacles, [])
        self.assertEqual(plan(before).edited().decode(), spelt(after))
        self.assertEqual((plan(after).edited(), plan(after).obstacles), (None, []))

    def test_every_form_of_import(self):
        for source in WHOLE:
            with self.subTest(source):
                self.check(source, source.replace("OLD", "NEW"))

    def test_the_common_names_all_move(self):
        _, *wanted = (ROOT / "test/compat/names.txt").read_text().splitlines()
        self.assertEqual([name for name in wanted if not is_ours(name)], [])

    def test_a_name_that_we_lack_stays_where_that_is_safe(self):
        for before, after in EDITED.items():
            with self.subTest(before):
                self.check(before, after)

    def test_a_base_that_we_lack_is_rebased(self):
        for before, after in REBASED.items():
            with self.subTest(before):
                self.check(before, after)

    def test_dotted_uses_and_the_compilers_classes(self):
        for before, after in DOTTED.items():
            with self.subTest(before):
                self.check(before, after)

    def test_otherwise_the_file_is_left_whole(self):
        for source, why in LEFT_WHOLE.items():
            with self.subTest(source):
                self.assertIn(why, "\n".join(plan(SIMPLE + source).obstacles))

    def test_random_layouts_keep_every_name_and_comment(self):
        rng = random.Random(3)
        ours, theirs = ["SEED", "TestCase as T", "run_tests"], ["IS_PPC", "IS_S390X as S"]
        for _ in range(1000):
            names = rng.sample(ours + theirs, rng.randint(3, 5))
            enclosed = rng.random() < 0.7
            gaps = ["", " ", " \\\n  "] + ["\n  ", "  # a, b\n", "\n\n # c\n"] * enclosed
            listed = ",".join(
                rng.choice(gaps) + name + rng.choice(gaps[:2] * 3 + gaps) for name in names
            )
            listed = f"({listed}{rng.choice(['', ',', ', # d' + chr(10)])})" if enclosed else listed
            source = f"from OLD.common_utils import {listed.rstrip(chr(92) + chr(10) + ' ')}\nx = 1"
            source = source.replace("\n", rng.choice(["\n", "\r\n", "\r"]))
            edited = plan(source).edited().decode()
            *imports, last = ast.parse(edited).body
            found = [(node.module, ast.unparse(alias)) for node in imports for alias in node.names]
            homes = ("NEW" if name in ours else "OLD" for name in names)
            wanted = [
                (spelt(f"{home}.common_utils"), n) for home, n in zip(homes, names, strict=True)
            ]
            self.assertCountEqual(found, wanted, source)
            self.assertEqual((edited.count("#"), ast.unparse(last)), (source.count("#"), "x = 1"))


class TestLinks(unittest.TestCase):
    def held(self, **sources):
        """The files that are left whole, with why."""
        self.plans = {Path(f"{name}.py"): plan(source) for name, source in sources.items()}
        hold_together(self.plans)
        return {path.stem: p.obstacles[0] for path, p in self.plans.items() if p.obstacles}

    def edited(self, name):
        return self.plans[Path(f"{name}.py")].edited().decode()

    def test_a_module_is_followed_through_other_files(self):
        lenders = {"base": "from OLD import common_utils", "middle": "from .base import *"}
        for user in (
            "from base import common_utils as c\nc.NAME",
            "import base\nbase.common_utils.NAME",
            "from middle import *\ncommon_utils.NAME",
            "import middle as m\nm.common_utils.NAME",
        ):
            with self.subTest(user):
                self.assertEqual(self.held(**lenders, user=user.replace("NAME", "SEED")), {})
                held = self.held(**lenders, user=user.replace("NAME", "IS_PPC"))
                self.assertEqual(held.keys(), {"base", "user"})
                self.assertIn("line 2: common_utils.IS_PPC is not in", held["user"])

    def test_a_helper_that_reads_a_flag_links_nothing(self):
        base = "from OLD import common_utils\ndef seed(): return common_utils.SEED"
        self.assertEqual(
            self.held(base=base, user="from base import seed" + STAYS).keys(), {"user"}
        )

    def test_a_class_is_followed_through_a_star(self):
        held = self.held(
            base=SIMPLE,
            middle="from base import *\nclass Middle(TestCase): pass",
            user=SIMPLE + "from middle import Middle\nclass T(Middle, TestCase): pass" + STAYS,
        )
        self.assertEqual(held.keys(), {"base", "user"})

    def test_a_file_that_stays_may_derive_from_a_moved_class(self):
        base = SIMPLE + "class Base(TestCase): pass"
        user = "from base import Base\nclass T(Base): pass" + STAYS
        self.assertEqual(self.held(base=base, user=user).keys(), {"user"})

    def test_a_class_of_a_file_that_stays_is_rebased(self):
        lender = SIMPLE + STAYS + "class Base(TestCase): pass"
        user = SIMPLE + "from lender import Base\nclass T(Base): pass"
        self.assertEqual(self.held(lender=lender, user=user).keys(), {"lender"})
        self.assertIn("class T(rebased(Base))", self.edited("user"))

    def test_files_that_share_marks_stay_together(self):
        lender = "from OLD.common_utils import parametrize\nsizes = parametrize('n', [1])"
        user = SIMPLE + "from lender import sizes\n@sizes\ndef test(): pass"
        self.assertEqual(self.held(lender=lender, user=user), {})
        self.assertEqual(self.held(lender=lender + STAYS, user=user).keys(), {"lender", "user"})
        self.assertEqual(self.held(lender=lender, user=user + STAYS).keys(), {"lender", "user"})

    def test_a_lender_keeps_the_methods_that_a_borrower_calls(self):
        lender = SIMPLE + "class Base(TestCase): pass"
        user = "from lender import Base\nclass B(Base):\n  def f(self): self.genSparseTensor()"
        self.assertEqual(self.held(lender=lender, user=user), {})
        self.assertIn("class Base(rebased(TestCase))", self.edited("lender"))

    def test_a_class_keeps_the_methods_that_its_mixin_calls(self):
        mixin = "class Sparse:\n  def test_it(self): self.genSparseTensor()"
        user = SIMPLE + "from mixin import Sparse\nclass T(Sparse, TestCase): pass"
        self.assertEqual(self.held(mixin=mixin, user=user), {})
        self.assertIn("class T(Sparse, rebased(TestCase))", self.edited("user"))

    def test_files_that_would_break_are_left_whole(self):
        instantiate = "from OLD.common_device_type import instantiate_device_type_tests as make\n"
        held = self.held(
            hook=SIMPLE + "class A(TestCase):\n    def _start_processes(self): pass",
            maker=SIMPLE + "from OLD.optests import generate_opcheck_tests",
            lender=SIMPLE + "class Base(TestCase): pass",
            patcher="from lender import Base\nclass B(Base): mock.patch('OLD.common_utils.SEED')",
            stranger=instantiate + "from elsewhere import T\nmake(T, globals())",
            copier="from OLD.common_utils import TestCase, parametrize\nclass T(TestCase):\n"
            "  @parametrize('n', [1])\n  def test_it(self, n): pass\ncopy_tests(T)",
        )
        self.assertEqual(held.keys(), {"hook", "maker", "lender", "patcher", "stranger", "copier"})


class TestCommand(unittest.TestCase):
    def setUp(self):
        self.project = Project()
        self.addCleanup(self.project.__exit__)

    def write(self, name, data):
        path = self.project.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data if isinstance(data, bytes) else spelt(data).encode())
        return path

    def migrate(self, *arguments):
        return self.project.command(["-m", "torchtestkit", "migrate", *arguments])

    def test_encoding_line_ends_mode_and_links_survive(self):
        contents = {
            "bom.py": codecs.BOM_UTF8 + SIMPLE.encode(),
            "latin.py": f"# coding: latin-1\nx = 'é'; {SIMPLE}".encode("latin-1"),
            "mixed.py": f"a = 1\r\nb = 2\r{SIMPLE}c = 3".encode(),
            "deep/with space.py": SIMPLE.encode(),
        }
        paths = {self.write(name, data): data for name, data in contents.items()}
        (self.project.path / "bom.py").chmod(0o751)
        (link := self.project.path / "a_link.py").symlink_to("latin.py")
        others = [self.write(name, SIMPLE) for name in (".venv/x.py", "env/lib/x.py", "x.txt")]
        self.write("env/pyvenv.cfg", "")
        run = self.migrate(".")
        self.assertEqual(run.status, 0, run)
        self.assertIn("4 migrated", run.output)
        for path, data in paths.items():
            self.assertEqual(path.read_bytes(), data.replace(SIMPLE.encode(), MOVED.encode()))
        self.assertEqual((self.project.path / "bom.py").stat().st_mode & 0o777, 0o751)
        self.assertTrue(link.is_symlink())
        self.assertEqual({path.read_text() for path in others}, {SIMPLE})
        self.assertEqual(self.migrate("--check", ".").status, 0)

    def test_check_and_diff_write_nothing(self):
        path = self.write("a.py", SIMPLE.strip())
        check, diff = self.migrate("--check", "a.py"), self.migrate("--diff", "a.py")
        self.assertEqual((check.status, diff.status, path.read_text()), (1, 0, SIMPLE.strip()))
        self.assertIn("a.py: would be migrated", check.output)
        self.assertIn(f"+{MOVED}", diff.output)
        if shutil.which("git"):
            apply = ["git", "apply", "-p0"]
            subprocess.run(apply, input=diff.output, text=True, cwd=path.parent, check=True)
            self.assertEqual(path.read_text(), MOVED.strip())

    def test_it_reports_what_it_cannot_read_and_goes_on(self):
        self.write("a.py", SIMPLE + "print 'old'")
        self.write("b.py", SIMPLE.encode("utf-16"))
        self.write("c.py", b"x = 1\n\n# \xff\n" + SIMPLE.encode())
        good = self.write("d.py", SIMPLE)
        run = self.migrate(".")
        self.assertEqual((run.status, good.read_text()), (2, MOVED), run)
        self.assertRegex(run.output, "(?s)a.py: cannot be read: line 2.*b.py: cannot.*c.py: cannot")
        missing = self.migrate("nowhere")
        self.assertEqual(missing.status, 2)
        self.assertIn("nowhere does not exist", missing.output)

    def test_files_that_share_a_base_class_stay_together(self):
        base = self.write("pkg/base.py", SIMPLE + "class Base(TestCase): pass\ndef data(): pass")
        self.write("pkg/middle.py", "from .base import Base\nclass Middle(Base): pass")
        mixed = "from pkg.middle import Middle\nclass T(Middle, TestCase): pass"
        self.write("test_ops.py", SIMPLE + mixed + STAYS)
        other = self.write("test_b.py", SIMPLE + "from pkg import base\nclass T(base.Base): pass")
        free = self.write("test_c.py", SIMPLE + "from pkg.base import data")
        run = self.migrate(".")
        self.assertEqual([MOVED in path.read_text() for path in (base, other, free)], [0, 1, 1])
        self.assertIn("shares test classes or helpers with test_ops.py", run.output)

    @slow_tier
    def test_what_the_old_helpers_loaded_is_imported(self):
        source = """
            import torch
            from OLD.common_utils import TestCase

            class T(TestCase):
                @torch._functorch.config.patch(debug_assert=True)
                def test_it(self):
                    self.assertTrue(torch._functorch.config.debug_assert, torch.nn.functional)
        """
        path = self.write("test_a.py", textwrap.dedent(source))
        self.assertEqual(self.migrate(".").status, 0)
        self.assertEqual(
            re.findall("(?m)^import (.*)", path.read_text()), ["torch", "torch._functorch.config"]
        )
        self.assertEqual(self.project.run("unittest").verdicts, {"T.test_it": "pass"})
        self.assertEqual(self.migrate("--check", ".").status, 0)

    def test_a_failed_write_leaves_the_file_as_it_was(self):
        path = self.write("a.py", SIMPLE)
        with mock.patch("os.fsync", side_effect=OSError("full")), self.assertRaises(OSError):
            files.replace(path, b"new")
        self.assertEqual((path.read_text(), os.listdir(path.parent)), (SIMPLE, ["a.py"]))

    def test_it_imports_no_torch(self):
        path = self.write("a.py", SIMPLE)
        self.write("torch.py", "raise SystemExit('imported')")
        self.assertEqual((self.migrate("a.py").status, path.read_text()), (0, MOVED))
