"""Fitting a model with any sampler, and the state and ArviZ tree of the result."""
