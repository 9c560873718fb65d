"""stanreg's tasks. A fit is timed from the data to the checked `Fit`."""

from typing import Any

import pandas as pd

import stanreg as sr
from benchmarks.workers.job import CONTRAST_GRID, SEED, TRAINING_ROW_COUNT, Job, TimedCall


def fit(job: Job) -> TimedCall:
    """Time a fit."""
    data = job.load_data()
    return lambda: _fit_model(job, data)


def fit_related(job: Job) -> TimedCall:
    """Time a fit with a relatedness matrix on `g`."""
    data = job.load_data()
    labels = data["g"].cat.categories
    matrix = pd.DataFrame(job.load_relatedness(), index=labels, columns=labels)
    return lambda: _fit_model(job, data, relatedness={"g": matrix})


def summarize_exact(job: Job) -> TimedCall:
    """Time an exact fit and its summary."""
    data = job.load_data()
    return lambda: _fit_model(job, data, method="exact").summary()


def run_ols(job: Job) -> TimedCall:
    """Time a least-squares fit and its summary."""
    data = job.load_data()
    return lambda: sr.ols(job.formula, data, **job.options).summary()


def predict(job: Job) -> TimedCall:
    """Time the summary of each row's predicted mean."""
    data = job.load_data()
    fitted = _fit_model(job, data.head(TRAINING_ROW_COUNT))
    return lambda: (fitted, fitted.predict(data, kind="mean"))


def compute_contrast(job: Job) -> TimedCall:
    """Time the comparison of the levels of `g` on `CONTRAST_GRID`."""
    fitted = _fit_model(job, job.load_data().head(TRAINING_ROW_COUNT))
    return lambda: (fitted, fitted.contrast("g", at=CONTRAST_GRID))


def compute_loo(job: Job) -> TimedCall:
    """Time leave-one-out cross-validation."""
    fitted = _fit_model(job, job.load_data())
    return lambda: (fitted, fitted.loo())


def run_bootstrap(job: Job) -> TimedCall:
    """Time the Bayesian bootstrap and its summary."""
    data = job.load_data()
    return lambda: sr.bootstrap(job.formula, data, seed=SEED).summary()


def compute_trend(job: Job) -> TimedCall:
    """Time a linear trend in two predictors."""
    fitted = _fit_model(job, job.load_data())
    return lambda: (fitted, fitted.trend("y ~ x1 + x2"))


def update_fit(job: Job) -> TimedCall:
    """Time the update of a fit to half of the rows with the other half."""
    data = job.load_data()
    fitted = _fit_model(job, data.iloc[::2])
    return lambda: fitted.update(data.iloc[1::2], seed=SEED)


def save_and_load(job: Job) -> TimedCall:
    """Time saving and loading a fit."""
    fitted = _fit_model(job, job.load_data())
    return lambda: fitted.save("fit.nc") or sr.load("fit.nc")


def write_report(job: Job) -> TimedCall:
    """Time writing the HTML report."""
    fitted = _fit_model(job, job.load_data())
    return lambda: (fitted, fitted.report("fit.html"))


def select(job: Job) -> TimedCall:
    """Time model selection, with inclusion probabilities and averaged coefficients."""
    data = job.load_data()
    prior = sr.GPrior(job.options["g"]) if "g" in job.options else sr.ZellnerSiow()
    max_terms = job.options.get("max_terms")

    def run_task() -> Any:
        selection = sr.select(job.formula, data, prior=prior, max_terms=max_terms, seed=SEED)
        return selection.inclusion, selection.summary()

    return run_task


def extract_diagnostics(result: Any) -> dict[str, Any]:
    """Return the ESS and check status of `result`, a fit or a pair that starts with one."""
    fitted = result[0] if isinstance(result, tuple) else result
    if not isinstance(fitted, sr.Fit):
        return {}
    check = fitted.check()
    parameters = check.table[check.table.index.isin(fitted.summary().index)]
    return {
        "ess": float(parameters[["ess_bulk", "ess_tail"]].min(axis=None)),
        "check": "passed" if check.passed else "failed",
    }


def _fit_model(job: Job, data: Any, **extra_options: Any) -> sr.Fit:
    options = job.options | extra_options
    return sr.fit(job.formula, data, chains=job.chains, draws=job.draws, seed=SEED, **options)
