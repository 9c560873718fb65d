"""Simulated data, slow independent oracles, and the evaluation of Stan's log density."""

import json
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
from cmdstanpy import write_stan_json
from scipy import stats

import stanreg as sr
from stanreg.cmdstan.compiler import compile_program
from stanreg.cmdstan.output import StanOutput
from stanreg.cmdstan.toolchain import ensure_toolchain

FTO = "weight ~ genotype * age"
LECTURE = {"prior": sr.GPrior(20, shrink_intercept=True), "sigma": sr.InverseGamma(df=1)}


def fit_exact(formula, data, **options):
    return sr.fit(formula, data, method="exact", seed=0, **options)


def fit_and_assert_match(fit_function, *arguments, case_count, **options):
    """Fit once, and apply the check's limits with a Bonferroni correction for `case_count` fits."""
    with warnings.catch_warnings(action="ignore", category=sr.CheckWarning):
        fit = fit_function(*arguments, **options)
    sr.testing.assert_matches_exact(fit, case_count=case_count)
    return fit


def simulate_regression(n, p, seed=0):
    """Return (X, y), with an intercept and correlated, uncentered predictors."""
    rng = np.random.default_rng(seed)
    X = 3 + rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    X[:, 0] = 1
    return X, X @ rng.normal(size=p) + 2 * rng.normal(size=n)


def simulate_grouped_data(n=36, seed=0):
    """Return unbalanced groups g and h, a two-level factor f, covariates and weights."""
    rng = np.random.default_rng(seed)
    g, h = np.r_[0:5, rng.integers(0, 5, n - 5)], np.arange(n) % 3
    x, t = rng.normal(1, 1, n), rng.uniform(0, 3, n)
    y = x + np.sin(2 * t) + rng.normal(size=5)[g] + rng.normal(size=3)[h] + rng.normal(size=n)
    labels = {"g": [f"g{k}" for k in g], "h": [f"h{k}" for k in h], "f": rng.choice(["a", "b"], n)}
    return pd.DataFrame({"y": y, "x": x, "t": t, "w": rng.uniform(0.5, 2, n), **labels})


def simulate_kinship(ids, markers=40, seed=0):
    Z = np.random.default_rng(seed).normal(size=(len(ids), markers)) + 0.5
    return pd.DataFrame(Z @ Z.T / markers, ids, ids)


def build_fto_matrix():
    mice = sr.datasets.fto()
    carrier, age = (mice.genotype == "+/-").to_numpy(float), mice.age.to_numpy(float)
    return np.column_stack([np.ones(20), carrier, age, carrier * age]), mice.weight.to_numpy()


def compute_scale_log_prior(prior, sigma):
    """Compute the log prior density of a standard deviation with SciPy."""
    if prior is None:
        return -np.log(sigma)
    if isinstance(prior, sr.HalfT):
        return np.log(2) + stats.t.logpdf(sigma, min(prior.df, 1e13), scale=prior.scale)
    gamma = stats.invgamma(prior.df / 2, scale=prior.df * prior.variance / 2)
    return gamma.logpdf(sigma**2) + np.log(2 * sigma)


def run_python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=400, **options)


def evaluate_stan_program(job, point, directory):
    """Return Stan's log density at the parameter values `point`, and the corresponding draw."""
    toolchain = ensure_toolchain()
    write_stan_json(str(directory / "data.json"), job.data)
    (directory / "point.json").write_text(json.dumps({k: v.tolist() for k, v in point.items()}))
    methods = {
        "density": "log_prob constrained_params=point.json",
        "values": "sample num_samples=1 num_warmup=0 algorithm=fixed_param init=point.json",
    }
    tables = {}
    for name, method in methods.items():
        arguments = f"{method} data file=data.json output file=out.csv sig_figs=18".split()
        command = [compile_program(job.program, toolchain), *arguments]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
        tables[name] = pd.read_csv(directory / "out.csv", comment="#")
    names = ["stepsize__", "treedepth__", "n_leapfrog__", "divergent__", "energy__"]
    values = tables["values"].assign(**dict.fromkeys(names, 0))
    output = StanOutput(list(values), values.to_numpy(float)[None], "")
    return tables["density"]["lp__"][0], job.convert_output(output)


def compute_log_density_differences(job, sizes, natural, naive, directory):
    """Compute Stan's log density minus the log Jacobian and `naive`, at a few random points.

    `natural(draws)` is the vector of parameters that `naive` takes. The Jacobian of the map to it
    comes from finite differences, so nothing here knows the program's change of variables.
    """
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in sizes.values()])

    def evaluate(x):
        parts = zip(sizes.items(), np.split(x, ends[:-1]), strict=True)
        point = {name: part.reshape(shape) for (name, shape), part in parts}
        density, draws = evaluate_stan_program(job, point, directory)
        return density, natural(draws)

    differences = []
    for x in np.random.default_rng(5).normal(size=(3, ends[-1])):
        density, parameters = evaluate(x)
        steps = 1e-4 * np.eye(len(x))
        jacobian = [(evaluate(x + step)[1] - evaluate(x - step)[1]) / 2e-4 for step in steps]
        differences.append(density - np.linalg.slogdet(jacobian)[1] - naive(parameters))
    return np.array(differences)
