import unittest
import warnings

import torchtestkit as kit

check = kit.TestCase()
nan, inf = float("nan"), float("inf")


def ignore_warnings(test):
    """For the rest of the test, since torch calls several of its layouts beta."""
    quiet = warnings.catch_warnings()
    quiet.__enter__()
    test.addCleanup(quiet.__exit__, None, None, None)
    warnings.simplefilter("ignore")


class Comparing(unittest.TestCase):
    def equal(self, actual, expected, **options):
        check.assertEqual(actual, expected, **options)
        check.assertEqual(expected, actual, **options)

    def differ(self, actual, expected, **options):
        self.assertRaises(AssertionError, check.assertEqual, actual, expected, **options)
        self.assertRaises(AssertionError, check.assertEqual, expected, actual, **options)

    def message(self, *values, **options):
        with self.assertRaises(AssertionError) as caught:
            check.assertEqual(*values, **options)
        return str(caught.exception)
