"""The record of a run, and the shards that are cut by it. `docs/ci.md` gives the format."""

FORMAT = "torchtestkit-journal"
VERSION = 1
