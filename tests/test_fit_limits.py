import numpy as np
import pytest

import stanreg as sr
from tests.support import simulate_grouped_data

DATA = simulate_grouped_data(90)


@pytest.fixture(autouse=True)
def forbid_factorization(monkeypatch):
    monkeypatch.setattr("stanreg.utils.limits.MAX_DENSE_CELLS", 170)
    monkeypatch.setattr(
        "stanreg.design.design.Design.compute_statistics",
        lambda *_: pytest.fail("The rows were factorized before the limit was enforced."),
    )


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"errors": "student"}, "rows × columns: 180"),
        ("y ~ 1", {"variance": "~ x + w"}, "rows × columns"),
        ("y ~ s(x)", {}, "rows × columns"),
        ("y ~ (1 | g) + (1 | h)", {"errors": "student"}, "rows × columns"),
        ("y ~ x", {"draws": 10**9}, "values to hold"),
    ],
)
def test_limits_are_enforced_before_the_factorization(formula, options, message):
    with pytest.raises(sr.StanregError, match=message):
        sr.fit(formula, DATA, **options)


def test_fit_xy_enforces_limits_before_the_factorization():
    with pytest.raises(sr.StanregError, match="rows × columns: 180"):
        sr.fit_xy(np.column_stack([np.ones(90), DATA.x]), DATA.y, errors="student")
