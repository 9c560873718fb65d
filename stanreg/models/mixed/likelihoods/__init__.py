"""All that depends on the error distribution in a mixed model, one module per distribution."""
