"""The decisions behind verdicts, tested in this process, and so fast enough to run per mutant.

`benchmarks/mutants.py` does that. The scenarios elsewhere show that real ranks, devices and
runners behave as the stand-ins here do.
"""
