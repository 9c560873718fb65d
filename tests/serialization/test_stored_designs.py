"""A saved design is applied as it was fitted, even if its formula now has another meaning.

Running this file with release 0.1.0 writes the fixture and its predictions.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import stanreg as sr

PATH = Path(__file__).parent / "fixtures" / "stored-design" / "fit.nc"
FORMULA = "y ~ 0 + treated + bs(x, knots=[6, 3], degree=1) + I(treated & k < 1):x + x %in% k"
INDICES = np.arange(30)
ROWS = pd.DataFrame(
    {"y": np.cos(INDICES), "x": 1 + INDICES % 10, "k": INDICES % 4, "treated": INDICES % 3 == 0}
)


def test_released_fit_keeps_its_design(tmp_path):
    expected = np.loadtxt(PATH.with_suffix(".txt"))
    sr.load(PATH).save(tmp_path / "resaved.nc")
    for path in (PATH, tmp_path / "resaved.nc"):
        assert_allclose(sr.load(path).predict(ROWS)["mean"], expected, atol=1e-10)
    with pytest.raises(sr.StanregError, match="cannot tell these terms apart"):
        sr.fit(FORMULA, ROWS, method="exact")


if __name__ == "__main__":
    fit = sr.fit(FORMULA, ROWS, method="exact", draws=100, seed=1)
    fit.save(PATH)
    np.savetxt(PATH.with_suffix(".txt"), fit.predict(ROWS)["mean"])
