import numpy as np
import pytest
from scipy import stats

import stanreg as sr
from tests.support import fit_exact, simulate_grouped_data

DATA = simulate_grouped_data()
G_PRIOR = {"prior": sr.GPrior("n")}


def test_proper_models_against_their_dense_densities():
    def fit_with_log_density(formula, X):
        fit = fit_exact(formula, DATA, prior=sr.Normal(sd=[2.0] * X.shape[1]), sigma=1.5)
        return fit, stats.multivariate_normal.logpdf(
            DATA.y, cov=4 * X @ X.T + 2.25 * np.eye(len(DATA))
        )

    model_a, log_density_a = fit_with_log_density("y ~ 0 + x + t", DATA[["x", "t"]].values)
    model_b, log_density_b = fit_with_log_density("y ~ 1", np.ones((len(DATA), 1)))
    assert sr.log_bayes_factor(model_a, model_b) == pytest.approx(log_density_a - log_density_b)


def test_shared_flat_intercept_is_the_limit_of_a_diffuse_prior():
    flat = [
        fit_exact(formula, DATA, prior=sr.Normal(sd=1), sigma=sr.HalfT(3, 2))
        for formula in ("y ~ x + (1 | g)", "y ~ 1")
    ]
    diffuse = [
        fit_exact(formula, DATA, prior=sr.Normal(sd=sd), sigma=sr.HalfT(3, 2))
        for formula, sd in [("y ~ x + (1 | g)", [1e5, 1]), ("y ~ 1", [1e5])]
    ]
    assert sr.log_bayes_factor(*flat) == pytest.approx(sr.log_bayes_factor(*diffuse), abs=1e-6)


def test_invariant_to_encoding_and_row_order():
    model_a, model_b = (
        fit_exact("y ~ h + x", DATA, **G_PRIOR),
        fit_exact("y ~ 0 + h + x", DATA[::-1].reset_index(), **G_PRIOR),
    )
    assert sr.log_bayes_factor(model_a, model_b) == pytest.approx(0, abs=1e-9)


def test_arrays_may_give_one_name_to_different_predictors():
    arrays = [
        sr.fit_xy(np.c_[np.ones(len(DATA)), DATA[name]], DATA.y, method="exact", **G_PRIOR)
        for name in "xt"
    ]
    formulas = [fit_exact(f"y ~ {name}", DATA, **G_PRIOR) for name in "xt"]
    assert sr.log_bayes_factor(*arrays) == pytest.approx(sr.log_bayes_factor(*formulas))


TIED_DATA = DATA.assign(
    y=np.r_[1.0, 1.0, DATA.y[2:]], x=DATA.x.mask(DATA.index == 0), t=DATA.t.mask(DATA.index == 1)
)


@pytest.mark.parametrize(
    ("model_a", "model_b", "message"),
    [
        (("y ~ x", DATA, G_PRIOR), ("y ~ 1", DATA[1:], G_PRIOR), "different rows: 36 and 35"),
        (("y ~ x", DATA, G_PRIOR), ("I(2 * y) ~ x", DATA, G_PRIOR), "different outcomes"),
        (
            ("y ~ x", DATA, G_PRIOR),
            ("y ~ x", DATA.assign(y=DATA.y.values[::-1]), G_PRIOR),
            "disagree on",
        ),
        (
            ("y ~ 0 + x", DATA, {"weights": "w"}),
            ("y ~ 0 + x", DATA.assign(x=9 * DATA.x), {}),
            "disagree on",
        ),
        (("y ~ x", TIED_DATA, G_PRIOR), ("y ~ t", TIED_DATA, G_PRIOR), "dropped different rows"),
        (("y ~ x", DATA, {}), ("y ~ 1", DATA, {}), "'x' is improper"),
        (("y ~ x", DATA, G_PRIOR), ("y ~ 0 + x", DATA, G_PRIOR), "'Intercept' is improper"),
        (("y ~ x", DATA, G_PRIOR), ("y ~ 1", DATA, {"sigma": 2}), "priors on sigma differ"),
        (
            ("y ~ x", DATA, G_PRIOR),
            ("y ~ 1", DATA, {"sigma": sr.InverseGamma(-1, 0)}),
            "priors on sigma differ",
        ),
    ],
)
def test_undefined_bayes_factor_raises(model_a, model_b, message):
    fits = [fit_exact(formula, data, **options) for formula, data, options in (model_a, model_b)]
    with pytest.raises(sr.StanregError, match=message):
        sr.log_bayes_factor(*fits)


def test_model_without_exact_posterior_raises():
    options = {**G_PRIOR, "sigma": sr.HalfT(3, 2)}
    student_fit = sr.fit("y ~ x", DATA, errors="student", seed=1, **options)
    with pytest.raises(sr.StanregError, match="no exact posterior"):
        sr.log_bayes_factor(student_fit, fit_exact("y ~ x", DATA, **options))
