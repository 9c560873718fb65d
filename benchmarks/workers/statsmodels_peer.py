"""statsmodels' tasks, through its formula interface."""

from typing import Any

import statsmodels.formula.api as smf

from benchmarks.workers.job import TRAINING_ROW_COUNT, Job, TimedCall


def run_ols(job: Job) -> TimedCall:
    """Time a least-squares fit and its confidence intervals."""
    data = job.load_data()
    return lambda: smf.ols(job.formula, data).fit(**job.options).conf_int()


def predict(job: Job) -> TimedCall:
    """Time each row's predicted mean, standard error and interval."""
    data = job.load_data()
    fitted = smf.ols(job.formula, data.head(TRAINING_ROW_COUNT)).fit()

    def run_task() -> Any:
        prediction = fitted.get_prediction(data)
        return prediction.predicted_mean, prediction.se_mean, prediction.conf_int()

    return run_task
