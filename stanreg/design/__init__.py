"""Design matrices and their sufficient statistics, built from a formula and a table."""
