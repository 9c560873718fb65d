"""A bug in the exact solver must fail the check, and must not change the samplers' draws."""

import sys
import warnings
from dataclasses import replace

import numpy as np
import pytest

import stanreg as sr
from stanreg.exact.conditional import diagonalize
from stanreg.testing import assert_matches_exact
from tests.support import FTO, simulate_grouped_data, simulate_kinship


def corrupt_mean(solution):
    """Shift every coefficient by one conditional SD."""
    return replace(solution, center=solution.center + np.linalg.norm(solution.basis, axis=1))


def corrupt_covariance(solution):
    return replace(solution, factor=solution.factor / 1.3)


def corrupt_residual_sum(solution):
    return replace(solution, rss=solution.rss * 1.7)


MUTATIONS = [corrupt_mean, corrupt_covariance, corrupt_residual_sum]
PRIORS = {
    "flat": sr.Flat(),
    "g": sr.GPrior(20),
    "g-all": sr.GPrior(20, shrink_intercept=True),
    "normal": sr.Normal(sd=3),
    "zellner-siow": sr.ZellnerSiow(),
    "hyper-g": sr.HyperG(),
}
SIGMAS = {"known": 2.0, "inverse-gamma": sr.InverseGamma(1), "half-t": sr.HalfT(3, 2)}
SAMPLERS = {"nuts": {}, "gibbs": {"method": "gibbs"}, "textbook": {"program": "textbook"}}
MIXED_MODELS = {
    "intercepts": {"formula": "y ~ x + (1 | g)"},
    "intercepts-normal": {"formula": "y ~ x + (1 | g)", "prior": sr.Normal(sd=3)},
    "relatedness": {
        "formula": "y ~ x",
        "relatedness": {"g": simulate_kinship([f"g{k}" for k in range(7)])},
    },
    "smooth": {"formula": "y ~ s(t, k=6)", "prior": sr.GPrior("n")},
    "variance": {"formula": "y ~ x", "variance": "~ f"},
}


def get_marks(mutation, rotation):
    """Mark all mutations of a model as slow except one, which `rotation` selects cyclically."""
    return () if mutation is MUTATIONS[rotation % len(MUTATIONS)] else pytest.mark.slow


def generate_cases():
    for prior_index, prior in enumerate(PRIORS):
        for sigma_index, sigma in enumerate(SIGMAS):
            for sampler_index, (sampler, options) in enumerate(SAMPLERS.items()):
                if sampler == "textbook" and (prior not in ("flat", "g-all") or sigma == "half-t"):
                    continue
                options = options | {"prior": PRIORS[prior], "sigma": SIGMAS[sigma]}
                options |= {"formula": FTO, "data": sr.datasets.fto()}
                for mutation in MUTATIONS:
                    # With σ known and g fixed, the posterior does not involve the residual sum.
                    fixed_scales = sigma == "known" and prior not in ("zellner-siow", "hyper-g")
                    if not (fixed_scales and mutation is corrupt_residual_sum):
                        name = f"{sampler}-{prior}-{sigma}-{mutation.__name__}"
                        marks = get_marks(mutation, prior_index + sigma_index + sampler_index)
                        yield pytest.param(options, mutation, id=name, marks=marks)
    for model_index, (name, options) in enumerate(MIXED_MODELS.items()):
        for mutation in MUTATIONS:
            case_id = f"nuts-{name}-{mutation.__name__}"
            marks = get_marks(mutation, model_index)
            yield pytest.param(
                options | {"data": simulate_grouped_data(60)}, mutation, id=case_id, marks=marks
            )


CASES = list(generate_cases())


def patch_solver(monkeypatch, mutation):
    """Corrupt the solver's result in every module that imports it."""
    for name, module in list(sys.modules.items()):
        if name.startswith("stanreg.") and vars(module).get("diagonalize") is diagonalize:
            monkeypatch.setattr(module, "diagonalize", lambda *args: mutation(diagonalize(*args)))


@pytest.mark.parametrize(("options", "mutation"), CASES)
def test_solver_mutation_fails_the_check_and_preserves_the_draws(options, mutation, monkeypatch):
    reference = sr.fit(**options | {"method": "exact", "program": None})
    patch_solver(monkeypatch, mutation)
    with pytest.warns(sr.CheckWarning, match="do not match the exact posterior"):
        fit = sr.fit(**options, seed=1)
    assert not fit.check().passed
    assert_matches_exact(fit, reference, case_count=len(CASES))


@pytest.mark.parametrize("method", ["nuts", "gibbs"])
@pytest.mark.parametrize("sigma", [2.0, None])
def test_solver_mutation_of_the_mean_by_many_sds(mice, method, sigma, monkeypatch):
    reference = sr.fit(FTO, mice, sigma=sigma, method="exact")
    patch_solver(monkeypatch, lambda solution: replace(solution, center=solution.center + 10))
    with warnings.catch_warnings(action="ignore", category=sr.CheckWarning):
        fit = sr.fit(FTO, mice, sigma=sigma, method=method, seed=1)
    assert not fit.check().passed
    assert_matches_exact(fit, reference, case_count=len(CASES))


@pytest.mark.parametrize("method", ["nuts", "gibbs"])
def test_solver_mutation_of_a_correlation_raises(mice, method, monkeypatch):
    def corrupt_correlation(solution):
        factor = solution.factor.copy()
        factor[0, 1] *= 1.001
        return replace(solution, factor=factor)

    sr.fit(FTO, mice, method="exact")
    patch_solver(monkeypatch, corrupt_correlation)
    with pytest.raises(sr.StanregError, match="does not diagonalize"):
        sr.fit(FTO, mice, method=method, seed=1)
