"""The code of the worker processes, which may run in another Python environment.

A task is a function of a `Job`. It does the untimed setup and returns the callable to time.
A task module may define `extract_diagnostics(result)`, which returns the ESS and check status.
"""
