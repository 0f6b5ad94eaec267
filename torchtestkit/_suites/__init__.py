"""Whole sets of checks, which a base class runs on what its user gives."""
