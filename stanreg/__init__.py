"""Bayesian linear regression on Stan, checked against the exact posterior."""

import lazy_loader as _lazy_loader

# __init__.pyi lists the exports. Each is imported on first use, so that `import stanreg` loads no
# numerical library.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
