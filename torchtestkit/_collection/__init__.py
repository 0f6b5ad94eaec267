"""Shows runners the variants and the device classes of the tests in a module."""
