"""Builds the output of `report` and `compare` from journals, in pure functions with no torch."""
