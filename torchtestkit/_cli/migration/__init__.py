"""Moves a file's imports onto `torchtestkit.compat`.

`usage` reads what a file takes from there, `names` knows what may move and what may stay, `plan`
decides and edits one file, and `links` keeps files that share base classes on the same side.
"""
