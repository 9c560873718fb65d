"""A fit as text, equations and an HTML report."""
