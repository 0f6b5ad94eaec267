"""pytest's marks on a kit class, or on its module, do what they do on a plain class."""

import unittest

from test.support import Project, Scenario

BASES = {"Plain": "unittest.TestCase", "Kit": "TestCase", "Device": "DeviceTestCase"}
MARKED = """
    @pytest.mark.usefixtures("patched")
    class Fixture{name}({base}):
        def test_it(self): assert not PATCHED

    @pytest.mark.filterwarnings("error")
    class Filter{name}({base}):
        def test_it(self): warnings.warn("deprecated")

    @pytest.mark.skipif(True, reason="no way")
    class Skip{name}({base}):
        def test_it(self): assert 0

    class Inherits{name}(Skip{name}): pass

    @pytest.mark.xfail(strict=True)
    class Stale{name}({base}):
        def test_it(self): pass

    @pytest.mark.nightly
    class Nightly{name}({base}):
        def test_it(self): assert os.environ["FROM_THE_MODULE"]

    class TestOuter{name}:
        @pytest.mark.skip
        class Nested{name}({base}):
            def test_it(self): assert 0
"""
SOURCE = """
    import warnings, pytest
    pytestmark, PATCHED = pytest.mark.usefixtures("variable"), False

    @pytest.fixture
    def patched(monkeypatch): monkeypatch.setitem(globals(), "PATCHED", True)

    @pytest.fixture
    def variable(monkeypatch): monkeypatch.setenv("FROM_THE_MODULE", "1")

    @pytest.mark.filterwarnings("error")
    class FilterRanks(MultiProcessTestCase):
        def test_it(self): warnings.warn("deprecated")
""" + "".join(MARKED.format(name=name, base=base) for name, base in BASES.items())
INI = {"pytest.ini": "[pytest]\nmarkers = nightly"}


def ids(stem):
    return [f"{stem}Plain.test_it", f"{stem}Kit.test_it", f"{stem}DeviceCPU.test_it_cpu"]


class TestMarksOnClasses(Scenario):
    runners, source, files = ("pytest",), SOURCE, INI

    def test_each_base_gives_the_same_verdict(self):
        verdicts = dict.fromkeys(["Fixture", "Filter", "Stale"], "failure") | {"Nightly": "pass"}
        for stem, verdict in (
            verdicts | dict.fromkeys(["Skip", "Inherits", "Nested"], "skip")
        ).items():
            for name in ids(stem):
                self.check(name, verdict)
        self.check("FilterRanksCPU.test_it_cpu", "failure", "deprecated")


class TestSelecting(unittest.TestCase):
    def test_by_a_mark_on_a_class_that_another_module_imports(self):
        files = INI | {"test_imports.py": "from test_sample import NightlyDevice, SkipDevice"}
        with Project(SOURCE + "\n    NightlyDevice.test_it = lambda self: None", files) as project:
            run = project.run("pytest", "-m", "nightly", "test_imports.py")
        self.assertEqual(run.verdicts, {"NightlyDeviceCPU.test_it_cpu": "pass"}, run)
