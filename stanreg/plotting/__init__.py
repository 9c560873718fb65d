"""Matplotlib figures of a fit or a model selection."""
