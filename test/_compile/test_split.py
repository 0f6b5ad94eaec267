"""A function in parts does what it did whole."""

import importlib.util
import unittest

from test.support import Project
from torchtestkit._compile import recode

SOURCE = """
    import contextlib

    count, x = 0, "global"

    class Base:
        def inherited(self): return "base"

    class Split(Base):
        __private = "mangled"

        def control_flow(self, out):
            for i in range(6):
                if i == 1:
                    continue
                elif i == 4:
                    out.append("four")
                    break
                out.append(i)
            else:
                out.append("else")
            while i:
                i -= 2
                match i:
                    case 0 as zero:
                        out.append(zero)
                        return i

        def exceptions(self, out):
            try:
                try:
                    a = 1
                    b = 1 / 0
                except ZeroDivisionError as error:
                    out.append(type(error))
                    raise
                finally:
                    a += 1
            except ArithmeticError:
                with contextlib.suppress(NameError):
                    out.append(b)
            return a

        def scopes(self, out, parameter=1):
            global count
            late = []
            for i in range(2):
                count = 10 + i
                parameter += 1
                typed: int = i
                untyped: int
                late.append(lambda: i)
                squares = [(last := x * x) for x in range(3)]
                out += [x, count, typed, last, (lambda: (x := 5))()]
                del typed
                import os.path as joined
                def inner(): return parameter
            return [f() for f in late], squares, inner(), joined.__name__

        def calls(self, out):
            class Checker:
                def assertSeen(self, *args, **kwargs): out.append((args, kwargs))
            order = iter(range(9))
            Checker().assertSeen(next(order), *[next(order)], k=next(order), **{"j": next(order)})
            out.append(-next(order))

        def of_its_class(self, out):
            with contextlib.nullcontext():
                __local = self.__private
                out.append(super().inherited())
                out.append((__local, __class__.__name__))

    def make():
        free = 0
        class Local:
            def closes_over(self, out):
                nonlocal free
                free = 0
                for _ in range(2):
                    free += 1
                return free
        return Local

    class Whole:
        def straight(self, out): return 1

        def reads_its_frame(self, out):
            for i in range(1):
                out.append(sorted(locals()))

        def generator(self, out):
            for i in range(1):
                yield i
"""


class TestSplit(unittest.TestCase):
    def setUp(self):
        project = Project(files={"sample.py": SOURCE})
        self.addCleanup(project.__exit__)
        self.path = project.path / "sample.py"
        spec = importlib.util.spec_from_file_location("sample", self.path)
        self.module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.module)

    def methods(self, cls):
        return [value for value in vars(cls).values() if callable(value)]

    def test_the_meaning_stays(self):
        for cls in (self.module.Split, self.module.make()):
            for method in self.methods(cls):
                with self.subTest(method.__name__):
                    expected = method(cls(), out := []), out
                    with recode.in_parts([method]):
                        self.assertTrue(recode.is_split(method))
                        self.assertEqual((method(cls(), out := []), out), expected)
                    self.assertFalse(recode.is_split(method))

    def test_what_cannot_be_split_stays_whole(self):
        methods = self.methods(self.module.Whole)
        with recode.in_parts(methods):
            self.assertEqual(list(map(recode.is_split, methods)), [False] * 3)

    def test_an_edit_since_the_import_is_never_run(self):
        self.path.write_text(self.path.read_text().replace("range(6)", "range(0)"))
        edited, other = self.module.Split.control_flow, self.module.Split.exceptions
        with recode.in_parts([edited, other]):
            self.assertEqual([recode.is_split(edited), recode.is_split(other)], [False, True])
