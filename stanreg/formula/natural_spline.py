"""The transform ns(x): a B-spline basis of the natural cubic splines, as in R's splines package."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stanreg.utils.arrays import FloatArray


def build_natural_spline_basis(
    x: FloatArray,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    *,
    _state: dict[str, Any],
) -> dict[int, FloatArray]:
    """Return the basis columns, numbered from 1. They are linear beyond the bounds.

    As in formulaic's transforms, a parameter that `_state` lacks is fitted and stored there.
    """
    from scipy.interpolate import BSpline

    if df is not None and knots is not None:
        raise ValueError("Give df or knots, not both.")
    lower = _state.setdefault(
        "lower_bound", float(x.min(initial=np.inf) if lower_bound is None else lower_bound)
    )
    upper = _state.setdefault(
        "upper_bound", float(x.max(initial=-np.inf) if upper_bound is None else upper_bound)
    )
    if "knots" not in _state:
        if knots is None:
            knot_count = 0 if df is None else df - 1 - include_intercept
            if knot_count < 0:
                raise ValueError(f"df must be at least {1 + include_intercept}.")
            knots = np.quantile(x, np.linspace(0, 1, knot_count + 2)[1:-1]).tolist()
        _state["knots"] = [lower] * 4 + [float(knot) for knot in knots] + [upper] * 4
    unconstrained = np.eye(len(_state["knots"]) - 4)[:, 0 if include_intercept else 1 :]
    curvatures = BSpline(_state["knots"], unconstrained, 3)([lower, upper], nu=2)
    null_space = np.linalg.qr(curvatures.T, mode="complete")[0][:, 2:]
    spline = BSpline(_state["knots"], unconstrained @ null_space, 3)
    clipped = np.clip(x, lower, upper)
    basis = spline(clipped) + (x - clipped)[:, None] * spline(clipped, nu=1)
    return dict(enumerate(basis.T, start=1))
