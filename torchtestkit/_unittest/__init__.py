"""The `unittest` front end: what `setUp`, `subTest`, results and test programs mean to the engine.

pytest runs the kit's classes through this front end too, and swaps in a reporter of its own.
"""
