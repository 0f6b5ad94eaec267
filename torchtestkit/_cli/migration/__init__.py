"""Moves a file's imports onto `torchtestkit.compat`.

`usage` reads what a file takes from `torch.testing._internal`, `names` knows which of those names
may stay there, `plan` decides and edits one file, and `links` makes files that share base classes
move or stay together.
"""
