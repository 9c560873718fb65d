"""Writing fits and other files safely, and reading fits back."""
