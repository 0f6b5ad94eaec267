"""Starts whole test runs as forks of a warm process, for `watch`, `run -j` and `why`.

`pool.py` is the commanding process's side, `holder.py` the warm process, and `runner.py` the fork.
"""
