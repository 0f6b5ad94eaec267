"""Finds the races that a GPU would hide.

The simulator finishes each operator before its call returns. Beside that it keeps vector clocks of
what a GPU would guarantee, and refuses two accesses to one place that no wait puts in order.
"""
