"""Bambi's tasks, with nutpie as the sampler and Bambi's default priors."""

from typing import Any

import bambi as bmb
import nutpie
import pandas as pd
from arviz_stats import ess

from benchmarks.workers.job import CONTRAST_GRID, SEED, TRAINING_ROW_COUNT, Job, TimedCall


def fit(job: Job) -> TimedCall:
    """Build the model from the frame, and sample it.

    `Model.fit` compiles with numba on every call. To exclude that, an identical model is
    compiled beforehand, and the timed call passes it directly to `nutpie.sample`. That also skips
    Bambi's post-processing, and uses nutpie's default warm-up, which is shorter.
    Bambi's group slopes are independent of its intercepts: an easier model than stanreg's.
    """
    data = job.load_data()
    graph = _build_model(job, data).backend.model
    compiled = nutpie.compile_pymc_model(graph, var_names=[rv.name for rv in graph.free_RVs])

    def run_task() -> Any:
        _build_model(job, data)
        return nutpie.sample(
            compiled, **_get_sampling_options(job), seed=SEED, save_warmup=False, progress_bar=False
        )

    return run_task


def fit_again(job: Job) -> TimedCall:
    """Time a second call of `Model.fit`, which has warm caches but still compiles."""
    data = job.load_data()
    _fit_model(job, data)
    return lambda: _fit_model(job, data)[1]


def predict(job: Job) -> TimedCall:
    """Time the mean, SD, median and interval of each row's predicted mean."""
    data = job.load_data()
    model, idata = _fit_model(job, data.head(TRAINING_ROW_COUNT))

    def run_task() -> Any:
        mean, sample_dims = (
            model.predict(idata, data=data, inplace=False).posterior["mu"],
            ("chain", "draw"),
        )
        return (
            mean.mean(sample_dims, skipna=False),
            mean.std(sample_dims, skipna=False),
            mean.quantile([0.025, 0.5, 0.975], sample_dims, skipna=False),
        )

    return run_task


def compute_contrast(job: Job) -> TimedCall:
    """Time the comparison of the levels of `g` on `CONTRAST_GRID`."""
    model, idata = _fit_model(job, job.load_data().head(TRAINING_ROW_COUNT))

    def run_task() -> Any:
        return bmb.interpret.comparisons(model, idata, "g", CONTRAST_GRID, use_hdi=False, prob=0.95)

    run_task()
    return run_task


def extract_diagnostics(result: Any) -> dict[str, Any]:
    """Return the minimum ESS over the coefficients and scales, excluding group effects."""
    if not hasattr(result, "posterior"):
        return {}
    posterior = result.posterior.to_dataset()
    parameters = posterior[
        [name for name in posterior if "|" not in name or name.endswith("_sigma")]
    ]
    ess_datasets = ess(parameters, method="bulk"), ess(parameters, method="tail", prob=(0.05, 0.95))
    return {
        "ess": min(float(values.min()) for dataset in ess_datasets for values in dataset.values())
    }


def _build_model(job: Job, data: pd.DataFrame) -> bmb.Model:
    bmb.config["SPARSE_DOT"] = job.options.get("sparse", False)
    variance = [f"sigma {job.options['variance']}"] if "variance" in job.options else []
    family = "t" if job.options.get("errors") == "student" else "gaussian"
    model = bmb.Model(bmb.Formula(job.formula, *variance), data, family=family)
    model.build()
    return model


def _fit_model(job: Job, data: pd.DataFrame) -> tuple[bmb.Model, Any]:
    model = _build_model(job, data)
    idata = model.fit(
        **_get_sampling_options(job), inference_method="nutpie", random_seed=SEED, progressbar=False
    )
    return model, idata


def _get_sampling_options(job: Job) -> dict[str, int]:
    return {"chains": job.chains, "draws": job.draws, "cores": job.cores}
