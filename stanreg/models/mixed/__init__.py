"""Mixed and distributional models: group effects, smooths, variance formulas, non-normal errors."""
