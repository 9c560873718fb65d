import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import stanreg as sr
from tests.support import FTO, LECTURE, fit_exact

CARRIER, SLOPE = "genotype[T.+/-]", "genotype[T.+/-]:age"


def test_genotype_contrast_matches_the_lecture(mice):
    table = fit_exact(FTO, mice, **LECTURE).contrast("genotype", at={"age": [1, 2, 3, 4, 5]})
    assert list(table.columns) == ["mean", "sd", "lower", "median", "upper", "p_positive"]
    at_three = table.loc[("+/- vs -/-", 3), ["mean", "lower", "upper"]]
    assert_allclose(at_three, [7.745985, 4.580435, 10.911536], atol=5e-7)


@pytest.mark.parametrize("method", ["exact", "nuts", "gibbs"])
@pytest.mark.parametrize("options", [{}, {"sigma": 2}, {"prior": sr.Normal(sd=2)}])
def test_contrasts_are_combinations(mice, method, options):
    fit = sr.fit(FTO, mice[3:], method=method, seed=1, **options)
    averaged = {CARRIER: 1, SLOPE: mice.age[3:].mean()}
    assert_allclose(fit.contrast("genotype"), fit.combination(averaged))
    slope = fit.contrast("age", at={"genotype": "+/-"})
    assert_allclose(slope, fit.combination({"age": 1, SLOPE: 1}), rtol=1e-8)
    beta = fit.idata.posterior.beta
    expected = beta.sel(term=CARRIER) + 2 * beta.sel(term=SLOPE)
    assert_allclose(fit.draws.contrast("genotype", at={"age": 2})[..., 0], expected)


def test_slopes_through_transforms_and_offsets(mice):
    fit = fit_exact("weight ~ log(age) + I(age**2) + offset(3 * age)", mice)
    beta, ages = fit.summary()["mean"], np.array([0.001, 1, 4])
    expected = beta["log(age)"] / ages + 2 * ages * beta["I(age ** 2)"] + 3
    assert_allclose(fit.contrast("age", at={"age": ages})["mean"], expected, rtol=1e-8)
    average = (beta["log(age)"] / mice.age + 2 * mice.age * beta["I(age ** 2)"] + 3).mean()
    assert fit.contrast("age")["mean"].item() == pytest.approx(average, rel=1e-8)


@pytest.mark.parametrize("terms", ["C(age)", "0 + C(age)", "C(age, contr.sum)"])
def test_level_contrasts_ignore_the_coding(mice, terms):
    means = mice.groupby("age").weight.mean()
    table = fit_exact(f"weight ~ {terms}", mice).contrast("age")
    assert list(table.index) == ["2 vs 1", "3 vs 1", "4 vs 1", "5 vs 1"]
    assert_allclose(table["mean"], means.iloc[1:] - means[1])


def test_probability_of_exceeding_a_threshold(mice):
    row = sr.ols(FTO, mice).summary().loc["age"]
    probability = fit_exact(FTO, mice).combination({"age": 2}, threshold=5).p_exceeds.item()
    assert probability == pytest.approx(stats.t.sf(2.5, 16, row.estimate, row.se))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.contrast("agee"), "Did you mean 'age'"),
        (lambda fit: fit.contrast("age", at={"genotype": "+/+"}), "known levels"),
        (lambda fit: fit.contrast("genotype", at={"genotype": "+/-"}), "cannot be in at="),
        (lambda fit: fit.contrast("genotype", at={"age": []}), "empty list"),
        (lambda fit: fit.contrast("age", at={"age": 3}), "discontinuous at age = 3"),
        (lambda fit: fit.combination({"genotype": 1}), "no term 'genotype'"),
        (lambda fit: fit.summary(95), "between 0 and 1"),
    ],
)
def test_invalid_arguments_raise(mice, call, message):
    with pytest.raises(sr.StanregError, match=message):
        call(fit_exact(FTO + " + I(age > 3)", mice))


@pytest.mark.parametrize(
    ("terms", "values", "label"),
    [
        ("I(x == 2)", [1, 2], "2 vs 1"),
        ("C(x > 1)", [1, 2], "2 vs 1"),
        ("log(x)", [0.5, 8], "8 vs 0.5"),
        ("x", [0, 10], "10 vs 0"),
        ("I(~x)", [False, True], "1 vs 0"),
        ("x", [False, True], "True vs False"),
        ("0 + x", [False, True], "True vs False"),
        ("I((x == 'b') * z)", ["a", "b"], "b vs a"),
    ],
)
def test_two_valued_variable_gets_a_difference(terms, values, label):
    fit = fit_exact(f"y ~ {terms}", {"y": [1, 2, 3, 11, 12, 13], "x": np.repeat(values, 3), "z": 1})
    assert fit.contrast("x")["mean"].to_dict() == {label: pytest.approx(10)}


@pytest.fixture
def doses():
    rng = np.random.default_rng(0)
    x, z = np.tile(np.arange(10.0), 6), rng.uniform(1, 2, 60)
    y = np.sqrt(x) * z + rng.normal(size=60)
    return {"y": y, "x": x, "z": z, "g": rng.choice(["a", "b"], 60)}


@pytest.mark.parametrize(
    "terms",
    [
        "I(x > 4.5)",
        "z * floor(x / 4)",
        "C((x > 2) + (x > 5))",
        "ifelse(x > 4, z, 0)",
        "C(2 * x)",
        "bs(x, knots=[4.5], degree=0)",
    ],
)
def test_steps_have_differences_and_no_slope(doses, terms):
    fit = fit_exact(f"y ~ {terms}", doses)
    for at in (None, {"x": 1}):
        with pytest.raises(sr.StanregError, match="only in steps"):
            fit.contrast("x", at=at)
    low, high = (fit.predict(doses | {"x": x})["mean"].mean() for x in (1, 8))
    table = fit.contrast("x", at={"x": [1, 8]})
    assert table["mean"].to_dict() == {"8 vs 1": pytest.approx(high - low)}
    assert fit.plot.contrast("x", at={"x": [1, 8]}).axes


@pytest.mark.parametrize(
    "terms", ["x + I(x > 4.5)", "I(x * (x >= 9))", "I(x % 4.5)", "ifelse(x > 3 * z, x, 0)"]
)
def test_average_slope_across_a_jump_raises(doses, terms):
    with pytest.raises(sr.StanregError, match="would omit the jump"):
        fit_exact(f"y ~ {terms}", doses).contrast("x")


@pytest.mark.parametrize(
    "hinge", ["maximum(x - 4, 0)", "I((x > 4) * (x - 4))", "ifelse(x > 4, x - 4, 0)"]
)
def test_continuous_hinge_has_an_average_slope(doses, hinge):
    fit = fit_exact(f"y ~ {hinge}", doses)
    assert_allclose(fit.contrast("x"), fit.combination({fit.terms[1]: 0.55}))


def test_slope_at_the_edge_of_the_domain(doses):
    fit = fit_exact("y ~ log(x + 0.00001)", doses)
    assert_allclose(
        fit.contrast("x"), fit.combination({fit.terms[1]: np.mean(1 / (doses["x"] + 1e-5))})
    )
    with pytest.raises(sr.StanregError, match=r"not finite at x = 0\."):
        fit_exact("y ~ sqrt(x)", doses).contrast("x")
    for terms in ("bs(x, df=5)", "bs(x, df=5, extrapolation='raise')", "I(x**1.5)"):
        assert np.isfinite(fit_exact(f"y ~ {terms}", doses).contrast("x")).all(axis=None)


@pytest.mark.parametrize(
    "terms",
    [
        "g * poly(log1p(x), 3) + offset(x^2)",
        "poly(x, 3, raw=TRUE):z",
        "bs(x, df=5):g",
        "ns(scale(x), 3) * z",
        "cr(x, df=3, constraints='center')",
        "cc(x, df=3, constraints='center')",
        "x:exp(x / 9):z + atan(x) + asin(x / 10)",
        "x * I(x > 4.5)",
        "ifelse(x > 2, log(x - 2), x)",
        "s(log1p(x), k=5)",
    ],
)
def test_slope_matches_a_difference_of_predictions(doses, terms):
    fit, points = fit_exact(f"y ~ {terms}", doses), [0.7, 3.3, 8.1]
    expected = [
        np.diff([fit.predict(doses | {"x": x + h})["mean"].mean() for h in (-1e-5, 1e-5)]) / 2e-5
        for x in points
    ]
    assert_allclose(fit.contrast("x", at={"x": points})["mean"], np.ravel(expected), 1e-6)
