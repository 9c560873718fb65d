"""The R factor with its update and rank test, and batched Cholesky factors."""
