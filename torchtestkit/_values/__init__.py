"""What is inside a value, whether two values are equal, and how a value reads as text.

`parts` opens one level of a value, and is the only place that knows the kinds of container. `walk`
follows those levels down, `copies` builds values up again, and `compare` and `snapshot` use both.
"""
