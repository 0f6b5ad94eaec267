"""Implements `python -m torchtestkit run`: `unittest` in a process that is replaced if lost.

The runner process appends what happens to a file, which outlives the process. The supervising
process imports no torch. Its side begins in `command.py`, and the runner's in `runner_process.py`.
"""
