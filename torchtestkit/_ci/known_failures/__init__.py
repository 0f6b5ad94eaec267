"""Reads the known-failures file, and finds which of its entries must match a test."""
