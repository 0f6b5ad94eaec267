"""Supports continuous integration with journals, shards, known failures and reports."""
