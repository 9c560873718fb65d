"""One model of each family without an exact posterior, on seeded data, and errors to inject."""

import warnings

import numpy as np
import pandas as pd

import stanreg as sr
from tests.support import simulate_kinship

KINSHIP = simulate_kinship([f"g{k}" for k in range(15)])
FAMILIES = {
    "slopes": ("y ~ x + (x | g)", {}),
    "independent_slopes": ("y ~ x + (x || g)", {"weights": "w", "sigma": 1.0}),
    "three_effects": ("y ~ x + t + (x + t | g)", {}),
    "crossed": ("y ~ x + (1 | g) + (1 | h)", {"prior": sr.Normal(sd=2)}),
    "nested": ("y ~ x + (1 | h / f)", {}),
    "student": ("y ~ x + t + f", {"errors": "student"}),
    "student_groups": ("y ~ x + (1 | g)", {"errors": sr.Student(4), "prior": sr.GPrior("n")}),
    "variance": ("y ~ x", {"variance": "~ t + f"}),
    "variance_cells": ("y ~ x + (1 | g)", {"variance": "~ k"}),
    "variance_smooth": ("y ~ x", {"variance": "~ s(t, k=6) + (1 | h)"}),
    "smooth_groups": ("y ~ x + s(t, k=8) + (1 | g) + offset(w)", {}),
    "related": ("y ~ x + (1 | h)", {"relatedness": {"g": KINSHIP}}),
    "learned_g": ("y ~ x + t + (1 | g)", {"prior": sr.ZellnerSiow()}),
}


def simulate_data(seed, row_count=120):
    rng = np.random.default_rng(seed)
    g, h = np.arange(row_count) % 15, rng.integers(0, 8, row_count)
    x, t = rng.normal(1, 1, row_count), rng.uniform(0, 3, row_count)
    mean = x + np.sin(2 * t) + rng.normal(size=15)[g] + 0.5 * x * rng.normal(size=15)[g]
    y = mean + 0.7 * rng.normal(size=8)[h] + rng.standard_t(8, row_count)
    labels = {
        "g": [f"g{level}" for level in g],
        "h": [f"h{level}" for level in h],
        "f": rng.choice(["a", "b"], row_count),
        "k": rng.choice(["p", "q", "r"], row_count),
    }
    return pd.DataFrame({"y": y, "x": x, "t": t, "w": rng.uniform(0.5, 2, row_count), **labels})


def fit_family(name, seed):
    formula, options = FAMILIES[name]
    with warnings.catch_warnings(action="ignore", category=sr.CheckWarning):
        return sr.fit(formula, simulate_data(seed), seed=seed, **options)


def inject_error(fit, parameter, shift=0.0, spread=1.0):
    """Return the fit's posterior with the draws of one row of its summary shifted or rescaled."""
    posterior = fit.idata.posterior.to_dataset().copy(deep=True)
    if parameter in posterior.data_vars:
        values = posterior[parameter].values
    else:
        values = next(
            variable.sel({variable.dims[-1]: parameter}).values
            for variable in posterior.data_vars.values()
            if variable.ndim == 3 and parameter in variable[variable.dims[-1]].values.tolist()
        )
    values[:] = values.mean() + spread * (values - values.mean()) + shift * values.std()
    return posterior
