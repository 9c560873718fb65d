"""Write saved fits, and the outputs that the installed stanreg computes from them.

Run this file as a script, with the release that introduced a format.
It uses the public API only. Files of a released format are never rewritten.
"""

import contextlib
import json
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import stanreg as sr

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"
ROW_COUNT = 30
TRANSFORMS = (
    "y ~ C(f, contr.sum) + poly(x, 2) + scale(w) + center(o) + bs(t, df=4)"
    " + cr(u, df=3, constraints='center') + cc(v, df=3, constraints='center') + I(h == 'h1')"
)


def create_data():
    """Return a data frame that does not depend on a random number generator."""
    row = np.arange(ROW_COUNT)
    x, t = 1 + np.sin(1.7 * row), 1.5 + 1.4 * np.cos(2.3 * row)
    group = row % 5
    y = 6 + x + np.sin(2 * t) + np.cos(2.0 * group) + 0.7 * np.sin(row**2)
    numeric = {"w": 1.2 + 0.6 * np.sin(0.9 * row), "o": np.cos(0.4 * row)}
    numeric |= {"u": np.sin(3.1 * row + 1), "v": np.cos(5.3 * row)}
    labels = {"g": [f"g{k}" for k in group], "h": [f"h{k % 3}" for k in row]}
    labels |= {"f": np.where(row % 4 < 2, "a", "b"), "id": [f"id{k}" for k in row]}
    return pd.DataFrame({"y": y, "x": x, "t": t, **numeric, **labels})


def create_relatedness(data):
    """Return the relatedness matrix of families of five siblings."""
    matrix = np.kron(np.eye(ROW_COUNT // 5), 0.5 + 0.5 * np.eye(5))
    return {"id": pd.DataFrame(matrix, data["id"].tolist(), data["id"].tolist())}


def create_cases():
    """Return the keyword arguments of `sr.fit`, by fixture name."""
    data = create_data()
    exact = {"method": "exact"}
    dates = pd.date_range("2020-03-01", periods=ROW_COUNT, tz="Europe/Paris", name="day")
    levels = pd.MultiIndex.from_arrays([data["g"], range(ROW_COUNT)], names=["site", None])
    # A known sigma keeps the quadrature tables small after compression.
    related = {"relatedness": create_relatedness(data), "sigma": 0.8}
    cases = {
        "no-data": {"formula": "y ~ x * f"},
        "no-data-groups": {"formula": "y ~ x + (1 | g)", "sigma": 0.8},
        "no-data-smooth": {"formula": "y ~ x + s(t, knots=[0, 1, 2, 3])", "sigma": 0.8, **exact},
        "no-data-relatedness": {"formula": "y ~ x", **related},
        "relatedness": {"formula": "y ~ x", **related, **exact},
        "weights-offset": {"formula": "y ~ x + offset(scale(o))", "weights": "w", **exact},
        "transforms": {"formula": TRANSFORMS, **exact},
        "log-outcome": {"formula": "log(y) ~ x", "sigma": 0.2, **exact},
        "learned-g": {"formula": "y ~ x + f", "prior": sr.ZellnerSiow(), **exact},
        "hyper-g": {"formula": "y ~ x + f", "prior": sr.HyperG(), "sigma": 0.8},
        "textbook": {"formula": "y ~ x", "prior": sr.GPrior("n"), "program": "textbook"},
        "custom-program": {"formula": "y ~ x", "program": "custom.stan"},
        "correlated-slopes": {"formula": "y ~ x + (x | g) + (1 | h)"},
        "variance-groups": {
            "formula": "y ~ x + s(t, k=4, by=f)",
            "variance": "~ x + (1 | h)",
            "errors": sr.Student(4),
            "sigma": sr.HalfT(np.inf, 2),
        },
        "failed-check": {"formula": "y ~ x", "sampler": {"max_treedepth": 1, "step_size": 0.1}},
        "passed-check": {"formula": "y ~ x", "method": "gibbs", "draws": 400},
        "date-index": {"formula": "y ~ x", "data": data.set_axis(dates), **exact},
        "multi-index": {"formula": "y ~ x", "data": data.set_axis(levels), **exact},
    }
    defaults = {"data": data, "chains": 2, "draws": 30, "seed": 1}
    return {name: defaults | arguments for name, arguments in cases.items()}


def convert_frame(frame):
    """Return the labels and values of a numeric frame as JSON values."""
    return {
        "index": [str(label) for label in frame.index],
        "columns": {name: column.astype(float).tolist() for name, column in frame.items()},
    }


def compute_outputs(fit):
    """Return the outputs of `fit` as JSON values, without those that it refuses to compute."""
    new = create_data()[3:7]
    tables = {
        "summary": fit.summary,
        "predict": lambda: fit.predict(new),
        "predict_population": lambda: fit.predict(new, groups="population"),
        "contrast": lambda: fit.contrast("x"),
        "contrast_at": lambda: fit.contrast("x", at={"x": 1.0, "f": "a"}),
        "residuals": fit.residuals,
        "group_effects": fit.group_effects,
        "variance_shares": fit.variance_shares,
        "loo": lambda: pd.DataFrame({"elpd_i": fit.loo().elpd_i.to_numpy()}),
        "check": lambda: fit.check().table,
    }
    outputs = {}
    with warnings.catch_warnings(action="ignore"):
        for name, compute_table in tables.items():
            with contextlib.suppress(sr.StanregError):
                outputs[name] = convert_frame(compute_table())
    check = fit.check()
    return {"tables": outputs, "passed": check.passed, "problems": list(check.problems)}


def write_fixture(name, arguments):
    """Fit one case in the working directory, and write its file and its outputs."""
    if arguments.get("program") == "custom.stan":
        shutil.copy(sr.fit(**arguments | {"program": "textbook"}).stan_file, "custom.stan")
    sr.fit(**arguments).save("fit.nc", include_data=not name.startswith("no-data"))
    version = xr.load_datatree("fit.nc").attrs["stanreg_format"]
    path = FIXTURE_DIRECTORY / f"format-{version}" / f"{name}.nc"
    path.parent.mkdir(exist_ok=True)
    shutil.copy("fit.nc", path)
    path.with_suffix(".json").write_text(json.dumps(compute_outputs(sr.load(path))) + "\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore", sr.CheckWarning)
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for case_name, case_arguments in create_cases().items():
            if case_name in sys.argv[1:] or not sys.argv[1:]:
                write_fixture(case_name, case_arguments)
