"""Post-estimation: contrasts, predictions, LOO and trends."""
