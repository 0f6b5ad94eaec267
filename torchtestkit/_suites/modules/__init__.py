"""The checks of `ModuleTestCase`: one file for each family of rules, and what they share.

`one_process` and `spread` hold no rules. They serve `assertMatchesOneProcess`, which runs a module
in the same way.
"""
