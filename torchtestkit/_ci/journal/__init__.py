"""Writes and reads the journal, which is the record of a run. `docs/ci.md` gives the format."""

FORMAT = "torchtestkit-journal"
VERSION = 1
