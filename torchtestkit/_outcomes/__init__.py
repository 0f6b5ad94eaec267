"""Defines what can happen in a test, and the text that reports it. Nothing here imports torch."""
