"""Writes journals as `docs/journal.md` describes them, and calls the commands that read them."""

import contextlib
import io
import itertools
import json
import tempfile
import unittest
from pathlib import Path

from torchtestkit.__main__ import main

_clock = itertools.count(1)


def failed(message="no", **fields):
    failure = {"type": "ValueError", "message": message, "origin": "x.py:1", "text": message}
    return {"verdict": "error", "failures": [failure | {"in_body": True}], **fields}


def passed(seconds=0.0):
    return {"verdict": "pass", "seconds": seconds}


def skipped(reason="why"):
    return {"verdict": "skip", "reason": reason}


def command(*arguments):
    output = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as exit:
            status = exit.code
    return status, output.buffer.getvalue().decode()


class WithJournals(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.root = Path(folder.name)

    def write(
        self,
        folder,
        results,
        *,
        torch="2.13.0",
        shard=None,
        split=None,
        plan=(),
        end=True,
        arguments=(),
        due=None,
    ):
        at = next(_clock)
        header = {"format": "torchtestkit-journal", "version": 1, "name": str(at), "at": at}
        records = [header | {"runner": "unittest", "shard": shard, "arguments": arguments}]
        records += [{"split": split}] if split else []
        records += [{"due": due}] if due else []
        if torch is not None:
            records += [{"environment": {"torch": torch}, "switches": {}}]
            records += [{"plan": [*results, *plan]}]
        records += [{"finish": test, **fields} for test, fields in results.items()]
        records += [{"end": at}] if end else []
        path = self.root / folder / f"{at}.jsonl"
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(json.dumps(r, separators=(",", ":")) + "\n" for r in records))
        return path

    def check(self, arguments, status, *texts, absent=()):
        found, output = command(*arguments)
        self.assertEqual(found, status, output)
        for text in texts:
            self.assertIn(text, output)
        for text in absent:
            self.assertNotIn(text, output)
        return output
