import unittest

import torchtestkit as kit

check = kit.TestCase()
nan, inf = float("nan"), float("inf")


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
