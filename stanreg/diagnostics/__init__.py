"""Convergence diagnostics, and the comparison of draws with the exact posterior."""
