import numpy as np
import pytest
from numpy.testing import assert_allclose

import stanreg as sr
from tests.support import fit_exact


def test_term_key_covers_its_columns_and_a_column_key_overrides_it(mice):
    formula, columns = "weight ~ genotype + C(age)", [f"C(age)[T.{age}]" for age in range(2, 6)]
    by_term = sr.Normal(mean={"C(age)": 1}, sd={columns[0]: 2, "C(age)": 0.5})
    by_column = sr.Normal(dict.fromkeys(columns, 1), dict.fromkeys(columns, 0.5) | {columns[0]: 2})
    actual, expected = (fit_exact(formula, mice, prior=p).summary() for p in (by_term, by_column))
    assert_allclose(actual, expected)


@pytest.mark.parametrize("mean", [np.inf, -np.inf, np.nan, [0, np.inf], {"age": np.inf}])
def test_non_finite_mean_raises(mice, mean):
    for create_prior in (lambda: sr.GPrior(5, mean=mean), lambda: sr.Normal(mean, sd=1)):
        with pytest.raises(sr.StanregError, match=r"mean (must be finite|contains a missing)"):
            fit_exact("weight ~ age", mice, prior=create_prior())
