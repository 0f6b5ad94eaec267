"""The mathematics behind the assertions on accuracy and gradients, and behind the suites."""
