"""Defines what a parent and its children say to each other. Both sides import this package."""
