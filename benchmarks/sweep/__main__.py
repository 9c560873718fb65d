"""Fit every model of the sweep with default settings, and report the checks' results."""

import argparse
import time
import warnings
import zlib

import numpy as np

import stanreg as sr
from benchmarks.sweep.models import SweepModel, build_model, list_model_names

MIN_PASS_RATE = 0.99
# The audit's run differs in its seed, initial values, metric, warm-up and step size.
AUDIT_SAMPLER = {"adapt_delta": 0.99, "iter_warmup": 500, "metric": "diag_e", "inits": 2.0}
AUDIT_PROBABILITIES = np.array([0.05, 0.5, 0.95])
MAX_AUDIT_Z = 5.0


def compute_audit_z(model: SweepModel, fit: sr.Fit, seed: int) -> float:
    """Compute the largest z-score between the quantiles of `fit` and those of a second run."""
    other = sr.fit(
        model.formula, model.data, seed=seed, sampler=AUDIT_SAMPLER, progress=False, **model.options
    )
    names, runs = fit.summary().index, (fit, other)
    first, second = (run.record.draws.stack_parameters(len(run.terms)) for run in runs)
    quantiles = np.quantile(np.concatenate([first, second], axis=1), AUDIT_PROBABILITIES, (1, 2))
    below = [(x <= quantiles[..., None, None]).mean(axis=(2, 3)) for x in (first, second)]
    ess = [run.check().table.loc[names, ["ess_bulk", "ess_tail"]].min(axis=1) for run in runs]
    variance = np.outer(AUDIT_PROBABILITIES * (1 - AUDIT_PROBABILITIES), 1 / ess[0] + 1 / ess[1])
    return float(np.abs((below[0] - below[1]) / np.sqrt(variance)).max())


def main() -> int:
    """Run the sweep. Return 1 if too few fits pass, or a fit that passed fails its audit."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the models whose names contain one")
    parser.add_argument("--count", type=int, default=300, help="the number of simulated models")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--audit", action="store_true", help="compare each pass with a second run")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", sr.CheckWarning)
    names = list_model_names(arguments.count)
    names = [name for name in names if any(word in name for word in arguments.words or [""])]
    if not names:
        parser.error(f"no model's name contains any of {arguments.words}")
    pass_count, audit_scores = 0, []
    for name in names:
        model, start = build_model(name, arguments.seed), time.perf_counter()
        seed = zlib.crc32(f"{name} {arguments.seed}".encode())
        fit = sr.fit(model.formula, model.data, seed=seed, progress=False, **model.options)
        check = fit.check()
        pass_count += check.passed
        line = f"{name:24} {time.perf_counter() - start:5.1f} s  {check.reference:16}"
        line += " passed" if check.passed else f" {model.formula}\n{check.verdict}"
        if check.passed and arguments.audit:
            audit_scores.append(compute_audit_z(model, fit, seed + 1))
            line += f", audit z = {audit_scores[-1]:.1f}"
        print(line, flush=True)
    print(f"{pass_count} of {len(names)} fits passed.")
    if audit_scores:
        print(f"The largest audit z-score is {max(audit_scores):.1f} (limit {MAX_AUDIT_Z:g}).")
    is_audit_passed = all(score <= MAX_AUDIT_Z for score in audit_scores)
    return int(pass_count < MIN_PASS_RATE * len(names) or not is_audit_passed)


if __name__ == "__main__":
    raise SystemExit(main())
