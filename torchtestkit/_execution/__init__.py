"""The engine takes one test of any kind from its gate to its verdict.

Start with `interfaces.py` for what a test is, and `engine.py` for the order of the steps.
"""
