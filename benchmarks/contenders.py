"""Factory functions for the contenders in `cases.py`."""

from dataclasses import replace
from typing import Any

from benchmarks.datasets import DatasetSpec
from benchmarks.schema import Contender

DEFAULT_FORMULA = "y ~ {x}"


def define_stanreg(
    task: str, data: DatasetSpec, formula: str = DEFAULT_FORMULA, **options: Any
) -> Contender:
    """Define a stanreg task. `options` are passed to the fitting function."""
    return Contender("stanreg", "stanreg", f"stanreg_tasks.{task}", data, formula, options)


def define_textbook(data: DatasetSpec) -> Contender:
    """Define a stanreg fit that uses the textbook Stan program."""
    return replace(
        define_stanreg("fit", data, program="textbook"), label="textbook program", timeout=10
    )


def define_bambi(
    task: str, data: DatasetSpec, formula: str = DEFAULT_FORMULA, **options: Any
) -> Contender:
    """Define a Bambi task. It has no warm-up, since Bambi compiles each model with its data."""
    return Contender("Bambi", "Bambi", f"bambi_peer.{task}", data, formula, options, warm_up=False)


def define_bambi_refit(
    data: DatasetSpec, formula: str = DEFAULT_FORMULA, **options: Any
) -> Contender:
    """Define a second call of `Model.fit`, which includes compilation."""
    return replace(define_bambi("fit_again", data, formula, **options), label="Bambi, Model.fit")


def define_rstanarm(task: str, data: DatasetSpec, formula: str = DEFAULT_FORMULA) -> Contender:
    """Define a fit by the rstanarm function that `task` names."""
    return Contender(f"rstanarm {task}", "rstanarm", f"R.fit_{task}", data, formula)


def define_mcmcregress(data: DatasetSpec) -> Contender:
    """Define a fit by MCMCpack's Gibbs sampler."""
    return Contender("MCMCregress", "MCMCpack", "R.fit_gibbs", data)


def define_lmer(data: DatasetSpec, formula: str) -> Contender:
    """Define a REML estimate by lme4, which is a baseline since it gives no posterior."""
    return Contender("lmer (REML only)", "lme4", "R.estimate_lmer", data, formula)


def define_bms(data: DatasetSpec) -> Contender:
    """Define a model enumeration by BMS."""
    return Contender("BMS", "BMS", "R.select", data)


def define_statsmodels(task: str, data: DatasetSpec, **options: Any) -> Contender:
    """Define a statsmodels task. `options` are passed to its `fit` method."""
    return Contender(
        "statsmodels", "statsmodels", f"statsmodels_peer.{task}", data, options=options
    )


def define_baseline(label: str, task: str, data: DatasetSpec) -> Contender:
    """Define a baseline: a computation that any fit of `data` must include."""
    return Contender(label, "stanreg", f"baselines.{task}", data)


def define_process(
    data: DatasetSpec, *arguments: str, tool: str = "stanreg", **options: Any
) -> Contender:
    """Define a Python process, timed from start to exit. See `workers.processes.run_python`."""
    options |= {"arguments": arguments}
    return Contender(tool, tool, "processes.run_python", data, options=options)


def define_command(data: DatasetSpec, *arguments: str, **options: Any) -> Contender:
    """Define a run of the stanreg command line with `arguments`."""
    return define_process(data, "-m", "stanreg", *arguments, **options)
