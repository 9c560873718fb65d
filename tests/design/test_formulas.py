import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose

import stanreg as sr
from stanreg.design.model_data import build_model_data
from tests.support import fit_exact


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    numbers = {name: rng.uniform(1, 5, 90) for name in ["y", "x", "z", "body weight"]}
    labels = {"g": rng.choice(list("abc"), 90), "h": rng.choice(["+/-", "-/-"], 90)}
    return pd.DataFrame(numbers | labels | {"k": rng.integers(1, 4, 90)})


@pytest.mark.parametrize(
    "terms",
    [
        "x * z * g",
        "0 + g:h",
        "g:h",
        "x:g + z:h - 1",
        "g / x + h %in% g",
        "(x + z + g)**2 - x:z",
        "poly(x, 3) * h + poly(z, 2, raw=True)",
        "bs(x, df=5):g + cr(z, df=3, constraints='center')",
        "scale(x) + center(log(z)) + I(x**2) + np.sqrt(`body weight`) + {x*z}",
        "C(k) * `body weight` + C(g, contr.sum) + C(h, contr.treatment('-/-'))",
        "C(g, contr.helmert) + C(k, contr.poly) + C(h, levels=['-/-', '+/-'])",
        ". - z",
    ],
)
def test_columns_and_names_match_formulaic(data, terms):
    model_data = build_model_data(f"y ~ {terms}", data)
    expected = model_matrix(f"y ~ {terms}", data).rhs
    assert list(model_data.design.terms) == list(expected.columns)
    assert_allclose(model_data.design.mean.build_matrix(model_data.rows), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x^2", r"I\(x\*\*2\)"),
        ("y ~ x**2", r"I\(x\*\*2\)"),
        ("y ~ (x)^2", r"I\(x\*\*2\)"),
        ("y ~ x*x", r"I\(x\*\*2\)"),
        ("y ~ (x + 1)^2", "crossed with itself"),
        ("y ~ y + x", "is also a term"),
        ("y ~ x:z + x:g", r"append: \+ x$"),
        ("y ~ cut(x, c(1, 2, 5))", r"C\(\(x > 2\) \+ \(x > 5\)\)"),
        ("y ~ I(g %in% c('a', 'b'))", r'I\(g == "a" \| g == "b"\)'),
        ("y ~ I(2 * k %% 3)", r"\(a % b\)"),
        ("y %/% 2 ~ x", r"I\(a // b\)"),
        ("y ~ I(k > 1 && k < 3)", "Write &"),
        ("y ~ I(1 < k < 3)", r"I\(1 < x & x < 4\)"),
        ("y ~ I(~k == 1)", "ambiguous"),
        ("y ~ I(x > 1 & k = 2)", "write =="),
        ("y ~ as.numeric(k > 1)", r"I\(1 \* x\)"),
        ("y ~ relevel(factor(k), 2)", "in quotes"),
        ("y ~ ifelse(x > 2, 'a', 'b')", r"C\(x > 2\)"),
        ("y ~ ifelse(x > 2, log(x - 3), 0)", "is nan in row"),
        ("y ~ bs(x, knots=[3, 9])", "knot at 9"),
        ("y ~ ns(x, df=3, df=4)", "sets df twice"),
        ("y ~ 2*x", r"I\(2\*x\)"),
        ("y ~ I(x - x.mean())", r"center\(x\)"),
        ("y ~ I(x - np.mean(x))", r"center\(x\)"),
        ("y ~ log(x - 3)", r"log\(x - 3\) is nan in row"),
        ("y ~ I(log(x - 3) > 0)", "is nan in row"),
        ("y ~ I(g == 'd')", "known levels are 'a', 'b', 'c'"),
        ("y ~ cr(x, df=4)", 'constraints="center"'),
        ("y ~ poly(k, 3)", "more than 3 distinct values"),
        ("y ~ body weight", "backticks"),
        ("y ~ bodyweight", "Did you mean 'body weight'"),
        ("g ~ x", "used as a number"),
        ("y + z ~ x", "one outcome"),
        ("y ~ x ~ z", "exactly one ~"),
        ("~ x", "needs an outcome"),
        ("y ~", "nothing after"),
        ("y ~ (x", "unmatched bracket"),
        ("y ~ 0", "no terms"),
        ("y ~ x:offset(z)", "term of its own"),
    ],
)
def test_invalid_formula_raises(data, formula, message):
    with pytest.raises(sr.StanregError, match=message):
        sr.ols(formula, data)


@pytest.mark.parametrize(
    "term",
    [
        "I(open({path!r}, 'w'))",
        "I(__import__('pathlib').Path({path!r}).touch())",
        "np.save({path!r}, x)",
        "x.to_csv({path!r})",
        "poly(x, open({path!r}, 'w'))",
        "C(g, open({path!r}, 'w'))",
        "I([open({path!r}, 'w') for _ in x])",
        "offset(open({path!r}, 'w'))",
        "I((lambda: open({path!r}, 'w'))())",
    ],
)
def test_formula_executes_no_code(data, term, tmp_path):
    with pytest.raises(sr.StanregError):
        sr.ols("y ~ " + term.format(path=str(tmp_path / "created")), data)
    assert not list(tmp_path.iterdir())


def test_caller_variables_are_not_in_scope(small):
    scale, age = 3, small.x  # noqa: F841
    assert fit_exact("y ~ scale(x)", small).terms == ("Intercept", "scale(x)")
    with pytest.raises(sr.StanregError, match="no column 'age'"):
        fit_exact("y ~ age", small)


def test_column_names_that_are_not_python_identifiers(small):
    data = small.rename(columns={"y": "yield", "x": "Sepal.Length", "g": "1:1234:A:G"})
    table = sr.ols("log(yield) ~ log(Sepal.Length) + `1:1234:A:G`", data).summary()
    assert list(table.index) == ["Intercept", "log(Sepal.Length)", "1:1234:A:G[T.b]"]
    assert_allclose(table, sr.ols("log(y) ~ log(x) + g", small).summary())


def test_fit_xy_uses_the_matrix_as_given(small):
    X = pd.DataFrame({"one": 1.0, "y": small.x})
    fit = sr.fit_xy(X, small.y, prior=sr.Normal(sd=1), method="exact")
    assert fit.terms == ("one", "y")
    assert_allclose(fit.summary(), fit_exact("y ~ x", small, prior=sr.Normal(sd=1)).summary())
    with pytest.raises(sr.StanregError, match="different indexes"):
        sr.fit_xy(X, small.y[::-1])
    with pytest.raises(sr.StanregError, match="X has 8 rows"):
        sr.fit_xy(X, small.y.to_numpy()[:5])


TREATED = [False] * 3 + [True] * 3
OUTCOME = [1, 2, 3, 11, 12, 13]


@pytest.mark.parametrize(
    "treated",
    [
        TREATED,
        pd.array(TREATED, dtype="boolean"),
        pd.array(TREATED, dtype="bool[pyarrow]"),
        pd.Series(TREATED, dtype=object),
        [str(value).upper() for value in TREATED],
    ],
)
def test_boolean_without_an_intercept_has_a_mean_for_each_value(treated, tmp_path):
    frame = pd.DataFrame({"y": OUTCOME, "treated": treated})
    assert fit_exact("y ~ treated", frame).terms == ("Intercept", "treated")
    frame.to_csv(tmp_path / "rows.csv", index=False)
    for data in (frame, tmp_path / "rows.csv"):
        fit_exact("y ~ 0 + treated", data).save(tmp_path / "fit.nc")
        fit = sr.load(tmp_path / "fit.nc")
        assert fit.terms == ("treated[False]", "treated[True]")
        assert_allclose(fit.predict({"treated": [False, True]})["mean"], [2, 12])
        assert list(fit.trend("~ 0 + treated").index) == list(fit.terms)


def test_zeros_and_ones_and_the_columns_of_fit_xy_stay_numeric():
    for values in ([0, 0, 0, 1, 1, 1], list("000111")):
        assert fit_exact("y ~ 0 + t", {"y": OUTCOME, "t": values}).terms == ("t",)
    assert sr.fit_xy(pd.DataFrame({"t": TREATED}), OUTCOME, method="exact").terms == ("t",)


def test_column_shadows_a_constant_of_the_same_name(data):
    renamed = data.rename(columns={"x": "pi", "z": "T"})
    expected = sr.ols("y ~ I(x / z)", data).summary()
    assert_allclose(sr.ols("y ~ I(pi / T)", renamed).summary(), expected)


@pytest.mark.parametrize("term", ["C(`a b`)", "C(`a b`, contr.sum)", "factor(`a b`)"])
def test_advice_for_too_many_levels_is_a_valid_formula(term):
    frame = pd.DataFrame({"y": np.cos(np.arange(10_002)), "a b": np.arange(10_002) // 2})
    with pytest.raises(sr.StanregError, match="group term") as caught:
        build_model_data(f"y ~ {term}", frame)
    advice = str(caught.value).rpartition(": ")[2].rstrip(".")
    for group_term in (advice, f"(1 | {term})"):
        [group] = build_model_data(f"y ~ {group_term}", frame).design.mean.groups
        assert len(group.levels) == 5001
