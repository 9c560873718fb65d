"""Mixed and distributional models, through the public interface."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import stanreg as sr
from tests.support import (
    compute_scale_log_prior,
    fit_exact,
    simulate_grouped_data,
    simulate_kinship,
)

DATA = simulate_grouped_data(60)
X = np.column_stack([np.ones(len(DATA)), DATA.x])
G = pd.get_dummies(DATA.g).to_numpy(float)
K = simulate_kinship([f"g{k}" for k in range(7)])
MODELS = {
    "intercepts": ("y ~ x * f + (1 | g)", {}),
    "slopes": ("y ~ x * f + (x | g) + (1 | h)", {"weights": "w", "prior": sr.GPrior("n")}),
    "related": ("y ~ x * f", {"relatedness": {"g": K}, "sigma": 1.2}),
    "smooth": ("y ~ x * f + s(t) + offset(w)", {"prior": sr.Normal(sd=3)}),
    "variance": ("y ~ x * f", {"variance": "~ f"}),
    "student": ("y ~ x * f", {"errors": sr.Student(4), "sigma": 1.5}),
    "everything": (
        "y ~ x * f + s(t, by=f, k=6) + (1 | h)",
        {"relatedness": {"g": K}, "errors": "student", "variance": "~ t + (1 | g)"},
    ),
}


def test_one_variance_component_matches_grid_integration():
    sigma_prior, sd_prior = sr.HalfT(3, 2), sr.HalfT(1, 1)
    fit = fit_exact(
        "y ~ x + (1 | g)", DATA, prior=sr.Normal(sd=[3, 1]), sigma=sigma_prior, scales=sd_prior
    )
    sigmas, sds = np.exp(np.linspace(-0.6, 1.3, 61)), np.exp(np.linspace(-16, 5, 211))
    prior, density, means = np.diag([9.0, 1.0]), np.empty((61, 211)), np.empty((61, 211, 2))
    for k, sd in enumerate(sds):
        values, vectors = np.linalg.eigh(X @ prior @ X.T + sd**2 * G @ G.T)
        total, y = values + sigmas[:, None] ** 2, vectors.T @ DATA.y
        priors = compute_scale_log_prior(sigma_prior, sigmas) + compute_scale_log_prior(
            sd_prior, sd
        )
        density[:, k] = (
            sigmas * sd * np.exp(stats.norm.logpdf(y, 0, total**0.5).sum(axis=1) + priors)
        )
        means[:, k] = (y / total) @ vectors.T @ X @ prior
    weights = density / density.sum()
    expected = [
        *np.tensordot(weights, means, 2),
        weights.sum(axis=1) @ sigmas,
        weights.sum(axis=0) @ sds,
    ]
    assert_allclose(fit.summary()["mean"], expected, rtol=1e-5)
    assert fit.exact.log_marginal_likelihood == pytest.approx(
        np.log(density.sum() * 0.1 * 1.9 / 60), abs=1e-5
    )
    cdf = np.cumsum(weights.sum(axis=0)) - weights.sum(axis=0) / 2
    log_quantiles = np.log(fit.summary().iloc[-1][["lower", "median", "upper"]].to_numpy(float))
    assert_allclose(np.interp(log_quantiles, np.log(sds), cdf), [0.025, 0.5, 0.975], atol=0.003)


@pytest.mark.parametrize("name", ["intercepts", "related", "smooth", "variance"])
@pytest.mark.parametrize("method", ["nuts", "exact"])
def test_two_scales_are_checked_against_an_exact_posterior(name, method):
    formula, options = MODELS[name]
    fit = sr.fit(formula, DATA, method=method, seed=1, **options)
    sr.testing.assert_matches_exact(fit)
    assert fit.check().table.z_location.notna().all()
    assert_frame_equal(sr.check(fit.idata, fit.exact).table, fit.check().table)


@pytest.mark.parametrize("related", [False, True])
def test_group_effects_follow_their_dense_conditional(related):
    options = {"relatedness": {"g": 3 * K}} if related else {}
    fit = fit_exact("y ~ x + (1 | g)", DATA, weights="w", **options)
    relatedness = K.to_numpy() / np.diag(K)[:5].mean() if related else np.eye(5)
    Z = np.pad(G, ((0, 0), (0, len(relatedness) - 5)))
    posterior, scores = fit.idata.posterior.isel(chain=0), []
    for beta, sigma, sd, u in zip(
        *(posterior[v].values for v in ("beta", "sigma", "sd", "effects_g")), strict=True
    ):
        precision = Z.T * DATA.w.values @ Z / sigma**2 + np.linalg.inv(relatedness) / sd**2
        mean = np.linalg.solve(precision, Z.T @ (DATA.w * (DATA.y - X @ beta)) / sigma**2)
        scores.append(np.linalg.cholesky(precision).T @ (u[:, 0] - mean))
    assert np.abs(np.mean(scores, axis=0)).max() < 4 / np.sqrt(1000)
    assert np.abs(np.cov(np.transpose(scores)) - np.eye(len(relatedness))).max() < 4 * np.sqrt(
        2 / 1000
    )
    assert fit.group_effects().loc[("g3", "Intercept"), "mean"] == pytest.approx(
        fit.idata.posterior.effects_g.sel(level_effects_g="g3").mean()
    )


@pytest.mark.parametrize("related", [False, True])
def test_loo_matches_exact_refits(related):
    options = {"prior": sr.Normal(sd=[3, 1]), "sigma": sr.HalfT(3, 2), "scales": sr.HalfT(3, 1)}
    options |= {"weights": "w"} | ({"relatedness": {"g": K}} if related else {})
    fit = fit_exact("y ~ x + (1 | g)", DATA, **options)
    refits = [fit_exact("y ~ x + (1 | g)", DATA.drop(k), draws=8, **options) for k in range(4)]
    expected = [fit.exact.log_evidence - refit.exact.log_evidence for refit in refits]
    assert_allclose(fit.loo().elpd_i[:4], expected, atol=0.02)


def test_predictions_for_known_population_and_new_groups():
    fit = sr.fit("y ~ x + (x | g)", DATA, seed=1)
    new = pd.DataFrame({"x": [2.0, 2.0, 2.0], "g": ["g1", "z", "z"]})
    posterior = fit.idata.posterior
    population = posterior.beta.values @ [1, 2]
    group_effect = posterior.effects_g.sel(level_effects_g="g1").values @ [1, 2]
    assert_allclose(fit.draws.predict(new[:1])[..., 0], population + group_effect)
    assert_allclose(fit.draws.predict(new[["x"]], groups="population")[..., 1], population)
    new_effects = fit.draws.predict(new, groups="new").values - population[..., None]
    a, b, r = (
        posterior.sd.values[..., 0],
        2 * posterior.sd.values[..., 1],
        posterior.cor.values[..., 0],
    )
    assert np.std(new_effects[..., 1] / np.sqrt(a**2 + b**2 + 2 * a * b * r)) == pytest.approx(
        1, abs=0.05
    )
    assert_allclose(new_effects[..., 1], new_effects[..., 2])
    assert_allclose(new_effects[..., 0], group_effect)
    for rows, message in ((new, "level 'z'.*groups=\"new\""), (new[["x"]], "no column 'g'")):
        with pytest.raises(sr.StanregError, match=message):
            fit.predict(rows)


def test_heritability_ignores_the_scale_and_order_of_the_matrix():
    first = fit_exact("y ~ x", DATA, relatedness={"g": K})
    second = fit_exact(
        "y ~ x + (1 | g)", DATA, relatedness={"g": K.iloc[::-1, [3, 1, 2, 0, 6, 5, 4]] / 2}
    )
    assert_allclose(first.summary(), second.summary(), rtol=1e-6)
    posterior = first.idata.posterior
    share = posterior.sd.values[..., 0] ** 2 / (
        posterior.sd.values[..., 0] ** 2 + posterior.sigma.values**2
    )
    assert first.variance_shares().loc["g", "mean"] == pytest.approx(share.mean())


@pytest.mark.parametrize(
    "family", [[[1, 0.5, 0.5], [0.5, 1, 0], [0.5, 0, 1]], [[1, 1, 0], [1, 1, 0], [0, 0, 1]]]
)
def test_relatedness_of_trios_and_twins_is_fitted(family):
    ids = [f"{k:03}" for k in range(len(DATA))]
    matrix = pd.DataFrame(np.kron(np.eye(20), family), ids, ids)
    fit = sr.fit("y ~ x", DATA.assign(id=ids), relatedness={"id": matrix}, seed=1)
    effects = fit.group_effects()["mean"]
    sr.testing.assert_matches_exact(fit)
    assert np.isclose(effects["000"], effects["001"]).item() == (family[0][1] == 1)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_rescale_the_posterior(unit):
    formula, columns = "y ~ x + s(t) + (x | g)", ["lower", "upper"]
    before = sr.fit(formula, DATA, seed=1).summary()
    after = sr.fit(formula, DATA.assign(y=DATA.y * unit, t=DATA.t + 1.7e9), seed=1).summary()
    rows = before.index[1:-1]
    difference = (after.loc[rows, "median"] / unit - before.loc[rows, "median"]) / before.loc[
        rows, columns
    ].diff(axis=1).upper
    assert difference.abs().max() < 0.04  # about 5 Monte Carlo errors of a difference of medians


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:LOO is unreliable")
@pytest.mark.parametrize("name", MODELS)
def test_every_result_works_on_every_model(name, tmp_path):
    formula, options = MODELS[name]
    fit = sr.fit(formula, DATA, seed=1, **options)
    fit.save(tmp_path / "fit.nc")
    for restored in (sr.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert str(restored) == str(fit)
        assert_frame_equal(
            restored.predict(DATA[3:4], "observation"), fit.predict(DATA, "observation")[3:4]
        )
    means = fit.predict(DATA[:1].assign(x=2, f="b"), groups="population")["mean"]
    means -= fit.predict(DATA[:1].assign(x=2, f="a"), groups="population")["mean"]
    at = {
        name: value
        for name, value in {"x": 2, "t": DATA.t[0]}.items()
        if name == "x" or "s(t" in formula
    }
    assert fit.contrast("f", at=at)["mean"].item() == pytest.approx(means.item())
    assert 0.1 < fit.r2()["mean"].item() < 0.9
    assert -2.6 < fit.loo().elpd / len(DATA) < -1.2
    assert fit.posterior_predictive(5).posterior_predictive.y.shape == (4, 5, len(DATA))
    fit.report(tmp_path / "fit.html")
    fit.plot.prior_posterior()
    plt.close("all")
    if "s(t" in formula:
        with pytest.raises(sr.StanregError, match=r"knots of s\(t\)"):
            fit.save(tmp_path / "redacted.nc", include_data=False)
        return
    fit.save(tmp_path / "redacted.nc", include_data=False)
    redacted = sr.load(tmp_path / "redacted.nc")
    assert redacted.stan_data is None
    assert_frame_equal(*(f.predict(DATA, groups="population") for f in (fit, redacted)))
    assert b'"g3"' not in (tmp_path / "redacted.nc").read_bytes()


def test_a_factor_in_the_variance_gives_a_sigma_per_level():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"f": ["a", "b", "c"] * 2000, "y": rng.normal(size=6000) * np.tile([1, 3, 9], 2000)}
    )
    table = sr.fit("y ~ f", data, variance="~ f", seed=1).summary()
    assert_allclose(
        table["mean"][["sigma[a]", "sigma[b]", "sigma[c]"]], data.groupby("f").y.std(), rtol=0.003
    )


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + 1 | g", {}, "brackets of its own"),
        ("y ~ x + (1 | g) + (x | g)", {}, "each group effect once"),
        ("y ~ x + (1 | t)", {}, "Every row has its own level"),
        ("y ~ x + (1 | log(w))", {}, "plain columns"),
        ("y ~ s(t):f", {}, "by=group"),
        ("y ~ s(t, by=x)", {}, "takes a factor"),
        ("y ~ x + (x | g)", {"method": "exact"}, "no exact posterior"),
        ("y ~ x + (1 | g)", {"method": "gibbs"}, "cannot fit group terms"),
        ("y ~ x + (1 | g)", {"scales": {"h": sr.HalfT(1, 1)}}, "no standard deviation 'h'"),
        ("y ~ x", {"variance": "y ~ f"}, "no outcome"),
        ("y ~ x", {"relatedness": {"g": K.iloc[1:, 1:]}}, "lacks the IDs 'g0'"),
        (
            "y ~ x",
            {"relatedness": {"g": K - 0.9 * np.eye(7) * np.diag(K)}},
            "not positive semi-definite",
        ),
        ("y ~ x", {"relatedness": {"g": K + np.tri(7)}}, "not symmetric"),
        ("y ~ x", {"relatedness": {"g": K.to_numpy()}}, "needs labels"),
        ("y ~ x", {"relatedness": {"g": np.broadcast_to(1.0, (10**5, 10**5))}}, "Too many related"),
    ],
)
def test_invalid_models_are_rejected(formula, options, message):
    with pytest.raises(sr.StanregError, match=message):
        sr.fit(formula, DATA, **options)
