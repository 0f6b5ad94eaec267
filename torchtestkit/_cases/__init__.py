"""The base classes, and how runners come to see their variants."""
