"""The reference log density of a mixed model, which uses no row compression or Stan data."""
