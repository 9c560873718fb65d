"""Normal-error models with several large grouping factors, whose columns stay sparse."""
