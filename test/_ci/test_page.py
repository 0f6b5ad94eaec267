"""The HTML report: what its data holds, and what a real browser draws from it."""

import json
import os
import re
import shutil
import subprocess
import unittest
from html import unescape
from urllib.parse import urlencode

from test._ci.journals import WithJournals, failed, passed, skipped
from test._ci.test_reading import HOSTILE
from test.support import slow_tier


def variant(source, device="cpu", **axes):
    return {"source": source, "variant": {"device": device, **axes}}


BROKEN = "m.TCPU.test_z_cpu_float16"
RESULTS = {
    "m.TCPU.test_z_cpu_int8": passed() | variant("T.test_z", dtype="int8"),
    BROKEN: failed(HOSTILE, rerun="run <it>") | variant("T.test_z", dtype="float16"),
    "m.TSIM.test_z_sim_int8": passed()
    | variant("T.test_z", "sim", dtype="int8")
    | {"simulated": True},
    "m.test_f[cpu_int8-0.5]": passed()
    | variant("test_f", dtype="int8")
    | {"flaky": failed("at first")["failures"]},
    "m.test_f[cpu_int8-0.5-compiled]": failed("other")
    | variant("test_f", dtype="int8", compiled=True),
    "m.A.test[a.b<]": skipped(HOSTILE),
}


class WithPage(WithJournals):
    def page_of(self, results):
        self.write("a", results)
        self.check(["report", self.root / "a", "--html", self.root / "r.html"], 1)
        return self.root / "r.html"


class TestData(WithPage):
    def data_of(self, results):
        text = self.page_of(results).read_text("utf-8")
        return json.loads(re.search(r'application/json">(.*?)</script>', text)[1])

    def test_several_jobs_have_numbered_columns(self):
        self.write("a", {"m.test": passed()}, torch="2.9.0")
        data = self.data_of({"m.test": failed()})
        self.assertEqual(data["columns"], ["test (job 1)", "test (job 2)"])
        self.assertEqual(data["opening"][0][1], "job 1: torch 2.9.0\njob 2: torch 2.13.0")

    def test_the_variants_of_a_method_or_a_function_share_a_row(self):
        data = self.data_of(RESULTS)
        grid = {
            row: {data["columns"][column]: verdict for column, verdict, *_ in cells}
            for row, cells in data["rows"]
        }
        expected = {
            "m.A.test[a.b<]": {"test": "skip"},
            "m.T.test_z": {"cpu int8": "pass", "cpu float16": "error", "sim int8": "pass"},
            "m.test_f[0.5]": {"cpu int8": "flaky", "cpu int8 compiled": "error"},
        }
        self.assertEqual(grid, expected)


@slow_tier
@unittest.skipUnless(shutil.which("chromium"), "needs chromium")
class TestInABrowser(WithPage):
    def draw(self, page, **view):
        """Returns the elements that the page has, once its script has run at this address."""
        command = ["chromium", "--headless", "--disable-background-networking", "--dump-dom"]
        command += [f"--user-data-dir={self.root / 'browser'}"]
        command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
        address = f"{page.as_uri()}#{urlencode(view)}"
        done = subprocess.run([*command, address], capture_output=True, text=True, timeout=120)
        self.assertNotIn("<img", done.stdout)
        return done.stdout.partition("<script")[0]

    def cells(self, dom):
        return re.findall(r"<td><a [^>]*>(.*?)<", dom)

    def test_it_opens_at_the_causes_and_a_cell_links_to_its_failure(self):
        page = self.page_of(RESULTS)
        dom = self.draw(page)
        causes = unescape(dom.partition("<table")[0])
        self.assertRegex(causes, r"(?s)from 2 causes.*<img src=x.*<code>run <it></code>")
        self.assertEqual(self.cells(dom), ["error", "✓", "✓", "flaky", "error", "skip"])
        self.assertNotRegex(dom, "<dialog[^>]* open")
        view = {"test": BROKEN, "column": "cpu float16"}
        self.assertIn(f'href="#{urlencode(view)}"', unescape(dom))
        dialog = unescape(self.draw(page, **view).partition("<dialog")[2])
        self.assertRegex(dialog, rf"(?s)^[^>]* open.*{BROKEN}.*run <it>.*<img src=x")

    def test_filters(self):
        page = self.page_of(RESULTS)
        for view, cells in [
            ({"kind": "flaky"}, ["flaky"]),
            ({"kind": "simulated"}, ["✓"]),
            ({"words": "int8 OTHER"}, ["error"]),
            ({"cause": 2}, ["error"]),
        ]:
            with self.subTest(**view):
                self.assertEqual(self.cells(self.draw(page, **view)), cells)

    def test_a_large_report_draws_few_rows_and_its_failure_first(self):
        results = {f"m.test_{n:06}": passed() for n in range(99_999)} | {"m.test_z": failed()}
        dom = self.draw(self.page_of(results))
        self.assertEqual(self.cells(dom), ["error", *["✓"] * 99])
        self.assertIn("100,000 variants", dom)
