"""Record the outputs of a set of models through the public API, or compare with the record.

`python -m tests.regression.record_outputs` rewrites outputs.json. With `--compare` it reports
whether every output is identical, which holds for MCMC only on the machine that recorded it.
"""

import argparse
import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import stanreg as sr
from tests.serialization.write_fixtures import convert_frame, create_data, create_relatedness

OUTPUT_PATH = Path(__file__).with_name("outputs.json")
G_PRIOR = {"prior": sr.GPrior(20, shrink_intercept=True), "sigma": sr.InverseGamma(df=1)}
RELATEDNESS = {"relatedness": create_relatedness(create_data())}
EXACT_MODELS = {
    "exact-g-prior": {"formula": "y ~ x * f", **G_PRIOR},
    "exact-transforms": {"formula": "log(y) ~ poly(x, 2) + bs(t, df=4)", "weights": "w"},
    "exact-learned-g": {"formula": "y ~ x + f + offset(o)", "prior": sr.ZellnerSiow()},
    "exact-relatedness": {"formula": "y ~ x", **RELATEDNESS},
    "exact-smooth": {"formula": "y ~ x + s(t, k=6)"},
    "exact-variance": {"formula": "y ~ x", "variance": "~ f"},
}
MCMC_MODELS = {
    "nuts-known-sigma": {"formula": "y ~ x * f", "sigma": 1.0, "prior": sr.Normal(sd=3)},
    "nuts-g-prior": {"formula": "y ~ x * f", **G_PRIOR},
    "nuts-textbook": {"formula": "y ~ x", "program": "textbook", **G_PRIOR},
    "gibbs-normal-prior": {"formula": "y ~ x + f", "prior": sr.Normal(sd=3), "method": "gibbs"},
    "nuts-learned-g": {"formula": "y ~ x + f", "prior": sr.HyperG(), "sigma": sr.HalfT(3, 2)},
    "nuts-relatedness": {"formula": "y ~ x", **RELATEDNESS},
    "nuts-correlated-groups": {"formula": "y ~ x + (x | g) + (1 | h)"},
    "nuts-smooth-variance": {"formula": "y ~ x + s(t, k=6)", "variance": "~ x"},
    "nuts-student": {"formula": "y ~ x + (1 | g)", "errors": "student", "weights": "w"},
}
MODELS = {name: arguments | {"method": "exact"} for name, arguments in EXACT_MODELS.items()}
MODELS |= MCMC_MODELS


def compute_outputs(name):
    """Fit the model `name`, and return its tables as JSON values."""
    data = create_data()
    with warnings.catch_warnings(action="ignore", category=sr.StanregWarning):
        fit = sr.fit(data=data, seed=1, **MODELS[name])
        loo = fit.loo()
    tables = {
        "summary": fit.summary(),
        "predict_mean": fit.predict(data[:4]),
        "predict_observation": fit.predict(data[:4], kind="observation"),
        "contrast": fit.contrast("x"),
        "loo": pd.DataFrame({"elpd": [loo.elpd], "se": [loo.se], "p": [loo.p]}),
        "loo_pointwise": pd.DataFrame({"elpd_i": loo.elpd_i.to_numpy()}),
    }
    outputs = {table_name: convert_frame(table) for table_name, table in tables.items()}
    if name in MCMC_MODELS:
        outputs["loo_error"] = convert_frame(estimate_loo_error(fit))
    return outputs


def estimate_loo_error(fit):
    """Return the Monte Carlo standard error of each row's importance-sampling elpd."""
    [log_likelihood] = fit.log_likelihood()["log_likelihood"].data_vars.values()
    weights = np.exp(-log_likelihood.to_numpy().reshape(-1, fit.n))
    min_ess = fit.summary()["ess_bulk"].min()
    return pd.DataFrame({"mcse": weights.std(axis=0) / weights.mean(axis=0) / np.sqrt(min_ess)})


def compare_outputs():
    """Print the tables that differ from the record, and return whether there are none."""
    recorded = json.loads(OUTPUT_PATH.read_text())
    all_identical = True
    for name in MODELS:
        different = [
            table_name
            for table_name, table in compute_outputs(name).items()
            if json.dumps(table) != json.dumps(recorded[name][table_name])
        ]
        print(f"{name}: {'differs in ' + ', '.join(different) if different else 'identical'}")
        all_identical = all_identical and not different
    print("All outputs are identical." if all_identical else "Some outputs differ.")
    return all_identical


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compare", action="store_true", help="compare, and do not write")
    if parser.parse_args().compare:
        sys.exit(0 if compare_outputs() else 1)
    lines = [f"{json.dumps(name)}: {json.dumps(compute_outputs(name))}" for name in MODELS]
    OUTPUT_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
