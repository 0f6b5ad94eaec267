"""Writes and reads the journal, the record of a run. `docs/journal.md` gives the format."""

FORMAT = "torchtestkit-journal"
VERSION = 1
