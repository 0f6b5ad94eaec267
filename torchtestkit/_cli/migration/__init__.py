"""Moves a file's imports onto `torchtestkit.compat`.

`usage` reads what a file takes from `torch.testing._internal`, `names` knows what may move and what
may stay, `plan` decides and edits one file, and `links` makes files that share base classes move or
stay together.
"""
