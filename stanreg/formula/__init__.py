"""Parsing formulas, and evaluating their expressions against an allow-list."""
