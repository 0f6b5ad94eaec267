"""The checks of `ModuleTestCase`: one file for each family of rules, and what they share."""
