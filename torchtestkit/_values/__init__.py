"""What is inside a value, whether two values are equal, and how a value reads as text.

`parts` opens one level of a value, and `walk` follows those levels down. `reach` only asks whether
a value leads to a tensor, and `copies` builds values up again. `plain` and `pieces` read the
numbers in a tensor. `compare` and `snapshot` are built on these files.
"""
