import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal

import stanreg as sr
from stanreg.data.table import read_columns
from stanreg.design.model_data import build_model_data
from stanreg.formula.derivatives import differentiate
from stanreg.formula.evaluation import Basis, evaluate_expression
from stanreg.formula.transform_fitting import fit_expression

X = np.arange(12.0) ** 2
FRAME = pd.DataFrame({"y": np.cos(X), "x": X, "g": list("abc") * 4})
TABLE = read_columns(FRAME, {"y": "number", "x": "number", "g": "label"})
SPLINE_KEYS = {"lower_bound", "upper_bound", "knots"}
STATE_KEYS = {
    "center(x)": {"ddof", "center", "scale"},
    "scale(x)": {"ddof", "center", "scale"},
    "poly(x, 2)": {"alpha", "norms2"},
    "poly(x, 2, raw=True)": set(),
    "bs(x, df=4)": SPLINE_KEYS,
    "cr(x, df=3)": SPLINE_KEYS | {"constraints", "cyclic"},
    "cc(x, df=3)": SPLINE_KEYS | {"constraints", "cyclic"},
    "g == 'a'": {"levels"},
}


def convert_to_matrix(value):
    return np.column_stack(value.columns if isinstance(value, Basis) else [value])


@pytest.mark.parametrize(("source", "expected_keys"), STATE_KEYS.items())
def test_evaluation_uses_the_fitted_state_without_modifying_it(source, expected_keys):
    fitted_value, state = fit_expression(source, TABLE)
    assert {key: set(entry) for key, entry in state.items()} == {source: expected_keys}
    expected_state = copy.deepcopy(state)
    value = evaluate_expression(source, TABLE.take(slice(1, 3)), state)
    assert_allclose(convert_to_matrix(value), convert_to_matrix(fitted_value)[1:3], atol=1e-12)
    assert_equal(state, expected_state)


@pytest.mark.parametrize("source", STATE_KEYS)
def test_missing_entry_raises(source):
    state = {}
    with pytest.raises(sr.StanregError, match="no fitted parameters"):
        evaluate_expression(source, TABLE, state)
    assert state == {}


@pytest.mark.parametrize(
    ("source", "key"),
    [(source, key) for source in STATE_KEYS for key in sorted(STATE_KEYS[source])],
)
def test_missing_parameter_raises(source, key):
    _, state = fit_expression(source, TABLE)
    del state[source][key]
    with pytest.raises(sr.StanregError):
        evaluate_expression(source, TABLE, state)
    assert key not in state[source]


def test_differentiation_requires_a_fitted_state():
    source = "scale(y) + center(log(x + 1))"
    _, state = fit_expression(source, TABLE)
    _, derivative = differentiate(source, "y", FRAME.y.to_numpy(), TABLE, state)
    assert_allclose(derivative, 1 / FRAME.y.std())
    with pytest.raises(sr.StanregError, match=r"no fitted parameters for scale\(y\)"):
        differentiate(source, "y", FRAME.y.to_numpy(), TABLE, {})


def test_design_holds_the_state_of_every_offset_and_smooth_argument():
    formula = "y ~ s(scale(x), k=3, by=C(g == 'a')) + offset(center(x)) + offset(scale(x))"
    predictor = build_model_data(formula, FRAME).design.mean
    assert list(predictor.offset_state) == ["center(x)", "scale(x)"]
    assert list(predictor.smooths[0].state) == ["scale(x)", "g == 'a'"]
    expected = (X - X.mean()) * (1 + 1 / X.std(ddof=1))
    assert_allclose(predictor.evaluate_offset(TABLE.take(slice(2))), expected[:2])
