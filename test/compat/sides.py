"""Runs one script against torch's helpers and against ours, each in a process of its own."""

import json
import textwrap
import unittest
from concurrent.futures import ThreadPoolExecutor

from test.support import ABSENT, Project, read_unittest

OLD, NEW = "torch.testing._internal", "torchtestkit.compat"


def on_both_sides(script):
    """`script` imports from `PACKAGE` and leaves JSON data in `answer`. Gives old, then new."""
    if "numpy" in ABSENT:
        raise unittest.SkipTest("torch's helpers need numpy")

    def run(package):
        source = textwrap.dedent(script).replace("PACKAGE", package)
        source += "\nimport json, pathlib\npathlib.Path('out.json').write_text(json.dumps(answer))"
        with Project(files={"main.py": source}) as project:
            done = project.command(["main.py"], {"PYTHONHASHSEED": "0"})
            assert done.status == 0, f"{package} {done}"
            return json.loads((project.path / "out.json").read_text())

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(run, (OLD, NEW)))


def runs_on_both_sides(files):
    """Runs `test_sample.py` before and after `migrate`. Gives the old run, then the new."""
    if "numpy" in ABSENT:
        raise unittest.SkipTest("torch's helpers need numpy")

    def run(is_migrated):
        with Project(files=files) as project:
            if is_migrated:
                done = project.command(["-m", "torchtestkit", "migrate", "."])
                assert "1 migrated" in done.output, done
            run = project.command(["test_sample.py", "-v", "-b"])
            read_unittest(run)
            return run

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(run, (False, True)))
