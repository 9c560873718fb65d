"""Priors, error distributions, marginal distributions and posterior draws."""
