"""Exceptions, validation, limits, formatting, progress, thread limits and atomic writes."""
