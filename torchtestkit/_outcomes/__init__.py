"""What can happen in a test, and the text that tells a person. Nothing here imports torch."""
