"""The mixed-model Stan programs against dense n × n densities written with SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import stanreg as sr
from stanreg.design.model_data import build_model_data
from stanreg.distributions.resolved_priors import resolve_priors
from stanreg.models.mixed.model import MixedModel
from tests.support import (
    compute_log_density_differences,
    compute_scale_log_prior,
    simulate_grouped_data,
    simulate_kinship,
)

pytestmark = pytest.mark.slow

DATA = simulate_grouped_data()
X = np.column_stack([np.ones(len(DATA)), DATA.x])
G, H = (pd.get_dummies(DATA[name]).to_numpy(float) for name in "gh")
SIGMA_PRIOR, SD_PRIOR = sr.HalfT(4, 2), sr.HalfT(2, 1.5)
normal_logpdf, mvn_logpdf = stats.norm.logpdf, stats.multivariate_normal.logpdf


def assert_same_density(tmp_path, formula, extract, compute_expected, data=DATA, **options):
    """`extract(draws, scalars)` lists the parameters, which `compute_expected` takes."""
    design = {k: options.pop(k) for k in ("weights", "variance", "relatedness") if k in options}
    model_data = build_model_data(formula, data, **design)
    has_sds = "|" in formula or "s(" in formula
    options = {
        "prior": sr.Flat(),
        "sigma": SIGMA_PRIOR,
        "scales": SD_PRIOR if has_sds else None,
        **options,
    }
    job = MixedModel(model_data, resolve_priors(model_data, **options)).build_stan_job(
        np.random.default_rng(0)
    )
    stan_data, shapes = job.data, []
    sizes = {"w": stan_data["S"], "z": stan_data["p"] + stan_data["r"] + stan_data["v"]}
    if "errors" in options and stan_data["q"]:
        sizes["z_u"] = (stan_data["q"], stan_data["J"])

    def flatten_draws(draws):
        parts = extract(draws, [value.item() for value in draws.scalar_parameters.values()])
        shapes[:] = [np.squeeze(part).shape for part in parts]
        return np.concatenate([np.ravel(part) for part in parts])

    def compute_expected_from_vector(x):
        parts = np.split(x, np.cumsum([np.prod(shape, dtype=int) for shape in shapes])[:-1])
        return compute_expected(
            *(part.reshape(shape) for part, shape in zip(parts, shapes, strict=True))
        )

    assert (
        np.ptp(
            compute_log_density_differences(
                job, sizes, flatten_draws, compute_expected_from_vector, tmp_path
            )
        )
        < 1e-5
    )


def compute_scale_log_priors(sigma, *sds):
    return compute_scale_log_prior(SIGMA_PRIOR, sigma) + sum(
        compute_scale_log_prior(SD_PRIOR, sd) for sd in sds
    )


def build_covariance(sds, *correlations):
    matrix = np.eye(len(sds))
    matrix[np.tril_indices(len(sds), -1)] = correlations
    return (matrix + np.tril(matrix, -1).T) * np.outer(sds, sds)


def test_three_correlated_effects_with_weights(tmp_path):
    Z = np.column_stack([X, DATA.t])

    def compute_expected(beta, scalars):
        cov = G @ G.T * (Z @ build_covariance(scalars[1:4], *scalars[4:]) @ Z.T) + np.diag(
            scalars[0] ** 2 / DATA.w
        )
        return mvn_logpdf(DATA.y, X @ beta, cov) + compute_scale_log_priors(
            *scalars[:4]
        )  # LKJ(1) is uniform

    formula = "y ~ x + (1 + x + t | g)"
    assert_same_density(
        tmp_path,
        formula,
        lambda draws, scalars: [draws.coefficients, scalars],
        compute_expected,
        weights="w",
    )


def test_balanced_groups_that_are_pooled(tmp_path):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"g": np.arange(60) // 3, "x": np.arange(60) % 3, "y": rng.normal(size=60)})
    Z, is_same_group = (
        np.column_stack([np.ones(60), data.x]),
        np.equal.outer(data.g.values, data.g.values),
    )

    def compute_expected(beta, scalars):
        cov = is_same_group * (Z @ np.diag(scalars**2) @ Z.T) + 1.3**2 * np.eye(60)
        return mvn_logpdf(data.y, Z @ beta, cov) + compute_scale_log_prior(SD_PRIOR, scalars).sum()

    formula = "y ~ x + (x || g)"
    assert_same_density(
        tmp_path,
        formula,
        lambda draws, scalars: [draws.coefficients, scalars],
        compute_expected,
        data,
        sigma=1.3,
    )


def test_crossed_factors_with_slopes_and_a_normal_prior(tmp_path):
    def compute_expected(beta, u, scalars):
        sigma, g0, g1, h0, h1, g_cor, h_cor = scalars
        cov = G @ G.T * (X @ build_covariance([g0, g1], g_cor) @ X.T) + sigma**2 * np.eye(len(DATA))
        prior = mvn_logpdf(u, cov=build_covariance([h0, h1], h_cor)).sum() + normal_logpdf(
            beta[1], 0.5, 0.3
        )
        return (
            mvn_logpdf(DATA.y, X @ beta + (H @ u * X).sum(axis=1), cov)
            + prior
            + compute_scale_log_priors(*scalars[:5])
        )

    assert_same_density(
        tmp_path,
        "y ~ x + (x | g) + (x | h)",
        lambda draws, scalars: [draws.coefficients, draws.effects[1], scalars],
        compute_expected,
        prior=sr.Normal(0.5, sd=0.3),
    )


@pytest.mark.parametrize("column", ["t", "f"])
def test_a_variance_formula_beside_groups(tmp_path, column):
    data = simulate_grouped_data(150)
    v = data.t if column == "t" else (data.f == "b") * 1.0
    is_same_group = np.equal.outer(data.g.values.astype(str), data.g.values.astype(str))

    def compute_expected(beta, slope, scalars):
        cov = is_same_group * scalars[1] ** 2 + np.diag(
            scalars[0] ** 2 * np.exp(2 * slope * (v - v.mean()))
        )
        prior = compute_scale_log_priors(*scalars) + normal_logpdf(slope * v.std(ddof=0), 0, 2)
        return mvn_logpdf(data.y, beta[0] + beta[1] * data.x, cov) + prior

    def extract(draws, scalars):
        return [draws.coefficients, draws.variance.coefficients[..., 1], scalars[:2]]

    assert_same_density(
        tmp_path, "y ~ x + (1 | g)", extract, compute_expected, data, variance=f"~ {column}"
    )


def test_student_errors_with_slopes_a_variance_and_a_g_prior(tmp_path):
    def compute_expected(beta, u, slope, scalars, nu):
        scale = scalars[0] * np.exp(slope * (DATA.t - DATA.t.mean()))
        likelihood = stats.t.logpdf(DATA.y, nu, X @ beta + (G @ u * X).sum(axis=1), scale).sum()
        prior = mvn_logpdf(
            beta, cov=9 * scalars[0] ** 2 * np.linalg.inv(X.T @ X)
        ) + stats.gamma.logpdf(nu, 2, scale=10)
        prior += mvn_logpdf(
            u, cov=build_covariance(scalars[1:3], scalars[3])
        ).sum() + normal_logpdf(slope * DATA.t.std(ddof=0), 0, 2)
        return likelihood + prior + compute_scale_log_priors(*scalars[:3])

    assert_same_density(
        tmp_path,
        "y ~ x + (x | g)",
        lambda draws, scalars: [
            draws.coefficients,
            draws.effects[0],
            draws.variance.coefficients[..., 1],
            scalars[:4],
            scalars[-1],
        ],
        compute_expected,
        errors="student",
        variance="~ t",
        prior=sr.GPrior(9, shrink_intercept=True),
    )


def test_a_smooth_beside_singular_relatedness(tmp_path):
    K = simulate_kinship([f"g{k}" for k in range(5)], markers=3)
    model_data = build_model_data("y ~ s(t, k=5)", DATA)
    basis, prior = model_data.design.mean.build_matrix(model_data.rows), sr.InverseGamma(3, 2)

    def compute_expected(c, scalars):
        cov = scalars[1] ** 2 * G @ K.values @ G.T / np.diag(K).mean() + scalars[0] ** 2 * np.eye(
            len(DATA)
        )
        log_prior = (
            compute_scale_log_prior(prior, scalars[0])
            + compute_scale_log_prior(SD_PRIOR, scalars[1:]).sum()
        )
        return (
            mvn_logpdf(DATA.y, basis @ c, cov)
            + normal_logpdf(c[2:], 0, scalars[2]).sum()
            + log_prior
        )

    assert_same_density(
        tmp_path,
        "y ~ s(t, k=5)",
        lambda draws, scalars: [draws.coefficients, scalars],
        compute_expected,
        relatedness={"g": K.iloc[::-1, [2, 0, 1, 4, 3]]},
        sigma=prior,
    )


@pytest.mark.parametrize(
    ("prior", "density"),
    [
        (sr.ZellnerSiow(), stats.invgamma(0.5, scale=len(DATA) / 2)),
        (sr.HyperG(5), stats.lomax(1.5)),
    ],
)
def test_a_learned_g_beside_groups(tmp_path, prior, density):
    def compute_expected(beta, scalars):
        sigma, sd, g = scalars
        slope = normal_logpdf(beta[1], 0, sigma * np.sqrt(g / (len(DATA) * DATA.x.var(ddof=0))))
        likelihood = mvn_logpdf(DATA.y, X @ beta, sd**2 * G @ G.T + sigma**2 * np.eye(len(DATA)))
        return likelihood + slope + density.logpdf(g) + compute_scale_log_priors(sigma, sd)

    formula = "y ~ x + (1 | g)"
    assert_same_density(
        tmp_path,
        formula,
        lambda draws, scalars: [draws.coefficients, scalars],
        compute_expected,
        prior=prior,
    )
