"""This front end presents `unittest`'s fixtures, subtests, results and programs to the engine.

pytest runs the kit's classes through this front end too, and swaps in a reporter of its own.
"""
