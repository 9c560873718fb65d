"""A sweep of ordinary models, which measures how often a default fit passes its check."""
