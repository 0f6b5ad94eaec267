"""Small test files that `doctor` copies into a folder and runs there, as a user's files are run.

Many of these tests fail, crash or hang on purpose. `_cli/doctor/promises.py` says what should
become of each. The kit never imports them.
"""
