"""The kit's assertions and `make_tensor`, as functions, for tests that have no `self`.

Each takes the arguments of the method of its name. Like the method, it follows the running test's
device, dtype, rank and `@tolerance`. In a test that has none, it works on the CPU.

Example:
    from torchtestkit.assertions import assertEqual, make_tensor

    @dtypes(torch.float32, torch.float64)
    def test_doubling(device, dtype):
        x = make_tensor(4, 8)
        assertEqual(x + x, x * 2)
"""

from ._cases.multiprocess import MultiProcessTestCase as _Methods
from ._cases.without_self import as_function as _function

assertAsAccurate = _function(_Methods.assertAsAccurate)
assertCompiledMatchesEager = _function(_Methods.assertCompiledMatchesEager)
assertDeviceAssert = _function(_Methods.assertDeviceAssert)
assertEqual = _function(_Methods.assertEqual)
assertEqualAcrossRanks = _function(_Methods.assertEqualAcrossRanks)
assertExpectedInline = _function(_Methods.assertExpectedInline)
assertGradcheck = _function(_Methods.assertGradcheck)
assertMatchesOneProcess = _function(_Methods.assertMatchesOneProcess)
assertMaxCompiles = _function(_Methods.assertMaxCompiles)
assertMostlyEqual = _function(_Methods.assertMostlyEqual)
assertNoGraphBreaks = _function(_Methods.assertNoGraphBreaks)
assertNoHostSync = _function(_Methods.assertNoHostSync)
assertNoLeaks = _function(_Methods.assertNoLeaks)
assertNotEqual = _function(_Methods.assertNotEqual)
assertSQNR = _function(_Methods.assertSQNR)
compile = _function(_Methods.compile)
eager = _function(_Methods.eager)
make_tensor = _function(_Methods.make_tensor)
