"""Holds the base classes that users' tests inherit from."""
