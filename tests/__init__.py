"""The test suite, with its support code and real test clusters."""
