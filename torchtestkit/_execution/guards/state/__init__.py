"""Keeps one test's changes to global state from reaching the next.

`guard.py` reads every tracked value before a test and puts back those that differ after it.
`modes.py`, `flags.py`, `variables.py`, `configs.py`, `compiler.py` and `process.py` say which of
torch's values are tracked. To track one more, add a row to the file that has its kind.
"""

from .guard import changes_since, lasting, read_all, restore_state

__all__ = ["changes_since", "lasting", "read_all", "restore_state"]
