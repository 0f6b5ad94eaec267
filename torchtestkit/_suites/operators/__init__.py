"""What an `OperatorTestCase` checks, apart from how it is run as tests."""
