"""The checks of `OptimizerTestCase`, and the small problem that they have the optimizer solve."""
