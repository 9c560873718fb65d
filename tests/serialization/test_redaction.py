"""`include_data=False` either omits every individual value or refuses to write the file."""

import pickle
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import stanreg as sr
from stanreg.cli.main import main
from stanreg.serialization.redaction import redact_fit_state
from tests.support import fit_exact

ROW_COUNT = 90
KNOTS = "knots=[20, 40, 60, 80]"


def simulate_cohort():
    """Simulate unbalanced patients, the first of whom has one row."""
    rng, index = np.random.default_rng(0), np.arange(ROW_COUNT)
    patient = np.repeat(np.arange(30), [1, 5] + [2, 3, 4] * 9 + [3])
    age = rng.uniform(20, 80, ROW_COUNT)
    return pd.DataFrame(
        {
            "y": 0.1 * age + rng.normal(size=30)[patient] + rng.normal(size=ROW_COUNT),
            "age": age,
            "weight": rng.uniform(1, 2, ROW_COUNT),
            "patient": [f"secret{k}" for k in patient],
            "pair": [f"secret{k}" for k in index // 2],
            "arm": np.array(["a", "b", "c"])[index % 3],
            "sex": index % 2,
            "carrier": (index == 7) * 1,
            "two_carriers": np.isin(index, [7, 8]) * 1,
            "dosage": (index == 7) * 0.37,
            "carrier_patient": (patient == 1) * 1,
            "rare_level": np.where(index == 7, "z", np.where(index % 2, "m", "n")),
            "rare_reference": np.where(index == 7, "a", np.where(index % 2, "m", "n")),
            "even_except_one": ((index % 2 == 0) & (index != 8)) * 1,
            "exposed": ((index % 2 == 0) & (index < 40) | (index == 7)) * 1,
        }
    )


DATA = simulate_cohort()
PATIENTS = DATA.patient.unique()
KINSHIP = pd.DataFrame(np.kron(np.eye(15), [[1, 0.5], [0.5, 1]]), PATIENTS, PATIENTS)


@pytest.fixture
def path(tmp_path):
    """Return the output path, in an empty directory."""
    return tmp_path / "fit.nc"


def save_and_load(fit, path):
    """Round-trip `fit` without its data, and assert that no label or value was stored."""
    fit.save(path, include_data=False)
    loaded = sr.load(path)
    for content in (path.read_bytes(), pickle.dumps(loaded)):
        assert b"secret" not in content
        for value in [*DATA.age, *DATA.y]:
            assert np.float64(value).tobytes() not in content
            assert repr(value).encode() not in content
    assert loaded.record.model_data.statistics.outcome_hash is None
    return loaded


def assert_refused(fit, path, cause):
    """Assert that saving names `cause` and writes no file."""
    with pytest.raises(sr.StanregError, match=cause):
        fit.save(path, include_data=False)
    assert not list(path.parent.iterdir())


def drop_rows(fit):
    """Return `fit` as a partitioned fit or an earlier file would hold it."""
    return sr.Fit(replace(fit.record, model_data=replace(fit.record.model_data, rows=None)))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ age + arm + (1 | patient)", {}),
        ("y ~ age + arm + (1 | patient) + (1 | pair)", {"weights": "weight"}),
        ("y ~ age + arm", {"relatedness": {"patient": KINSHIP}}),
        ("y ~ age + arm", {"errors": "student"}),
        ("y ~ age + arm", {"variance": "~ arm"}),
        ("y ~ age + arm", {"variance": "~ (1 | patient)"}),
        (f"y ~ arm + s(age, {KNOTS})", {}),
    ],
)
def test_extended_fits_keep_their_results_and_lose_their_groups(formula, options, path):
    fit = sr.fit(formula, DATA, seed=1, **options)
    loaded = save_and_load(fit, path)
    assert loaded.exact is None and loaded.stan_data is None
    assert "diverging" in loaded.record.draws.sample_stats
    assert not {"lp", "energy", "acceptance_rate"} & loaded.record.draws.sample_stats.keys()
    assert not loaded.record.model_data.statistics.augmented_r_factor[:-2, -2].any()
    for draws in filter(None, [loaded.record.draws, loaded.record.draws.variance]):
        assert not any(values.size for values in draws.effects)
    assert_frame_equal(loaded.summary(), fit.summary())
    assert_frame_equal(loaded.contrast("arm"), fit.contrast("arm"))
    new_rows = DATA[:3].assign(patient="new", pair="new")
    for groups in ("population", "new"):
        assert_frame_equal(*(f.predict(new_rows, "observation", groups) for f in (loaded, fit)))
    assert loaded.check().passed and loaded.check().verdict == fit.check().verdict
    if fit.record.design.mean.groups:
        assert_frame_equal(loaded.variance_shares(), fit.variance_shares())
        with pytest.raises(sr.StanregError, match="include_data=False"):
            loaded.group_effects("patient")
    assert str(save_and_load(loaded, path)) == str(loaded)


@pytest.mark.parametrize(
    ("formula", "variance"), [("y ~ age + (1 | patient)", None), ("y ~ age", "~ age")]
)
def test_exact_draws_cannot_be_reproduced_from_the_seed(formula, variance, path):
    fit = fit_exact(formula, DATA, variance=variance)
    loaded = save_and_load(fit, path)
    assert loaded.exact is None
    for other in (fit.record, redact_fit_state(fit.record)):
        assert not np.isin(loaded.record.draws.coefficients, other.draws.coefficients).any()
    expected = fit.summary()
    # 0.12 SD is 7.6 Monte Carlo errors of a mean of 4,000 independent draws.
    assert ((loaded.summary()["mean"] - expected["mean"]).abs() < 0.12 * expected["sd"]).all()
    assert "not an independent test" in loaded.check().verdict
    loaded.report(path.with_suffix(".html"))
    assert "secret" not in path.with_suffix(".html").read_text()


@pytest.mark.parametrize(
    "terms",
    [
        "age * arm + sex",
        "C(arm, contr.sum) * sex + scale(age)",
        "poly(age, 2) + arm * C(sex)",
        "poly(age, 2, raw=True) + I(sex * 2)",
        "bs(age, knots=[50], lower_bound=20, upper_bound=80)",
    ],
)
def test_plain_fits_are_unchanged_and_can_be_saved_again(terms, path):
    fit = fit_exact(f"y ~ {terms}", DATA, prior=sr.GPrior("n"))
    loaded = save_and_load(save_and_load(fit, path), path)
    assert str(loaded) == str(fit)
    assert_frame_equal(loaded.predict(DATA), fit.predict(DATA))
    at = {"age": 50} | ({"arm": "b"} if "arm" in terms else {})
    assert_frame_equal(loaded.contrast("age", at), fit.contrast("age", at))
    assert all(
        np.log2(size).is_integer() for size in loaded.record.design.mean.variable_scales.values()
    )


@pytest.mark.parametrize("has_rows", [True, False])
@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ age + carrier", "'carrier' has only 1 row"),
        ("y ~ age + I(carrier + 1)", "has only 1 row"),
        ("y ~ age + scale(carrier)", "has only 1 row"),
        ("y ~ age + dosage", "'dosage' has only 1 row"),
        ("y ~ age + two_carriers", "'two_carriers' has only 2 row"),
        ("y ~ age + rare_level", "'rare_level' has only 1 row"),
        ("y ~ age + rare_reference", "'rare_reference' has only 1 row"),
        ("y ~ C(rare_reference, contr.helmert)", "has only 1 row"),
        ("y ~ sex * exposed", "exposed.* has only 1 row"),
        ("y ~ C(sex) * C(exposed)", "has only 1 row"),
        ("y ~ sex + even_except_one", "even_except_one"),
        ("y ~ pair", "'pair' has only 2 row"),
        ("y ~ age:pair", "pair"),
        ("y ~ I(rare_level == 'm')", "rare_level"),
        ("carrier ~ age", "'carrier'"),
        ("y ~ s(age)", r"knots of s\(age\)"),
        ("y ~ bs(age, df=4)", "knots or bounds"),
        ("y ~ bs(age, knots=[50])", "knots or bounds"),
        ("y ~ 0 + cr(age, df=4, lower_bound=20, upper_bound=80)", "knots or bounds"),
        ("y ~ 0 + cc(age, df=4)", "knots or bounds"),
    ],
)
def test_revealing_terms_are_refused(formula, cause, has_rows, path):
    fit = fit_exact(formula, DATA)
    assert_refused(fit if has_rows else drop_rows(fit), path, cause)


@pytest.mark.filterwarnings("ignore::stanreg.CheckWarning")
@pytest.mark.parametrize(
    ("formula", "variance", "cause"),
    [
        ("y ~ carrier_patient + (1 | patient)", None, "'patient' alone determines"),
        ("y ~ age + (0 + dosage | patient)", None, "'dosage' has only 1 row"),
        ("y ~ age + (1 | arm)", "~ arm", "'arm' alone determines"),
        ("y ~ age", "~ C(sex) + C(exposed)", "variance formula .* has only 1 row"),
        ("y ~ age", "~ s(age, k=4)", r"knots of s\(age\)"),
    ],
)
def test_revealing_groups_and_variance_cells_are_refused(formula, variance, cause, path):
    fit = sr.fit(formula, DATA, variance=variance, seed=1, draws=50, chains=1)
    assert_refused(fit, path, cause)


def test_too_few_rows_are_refused(path):
    assert_refused(fit_exact("y ~ age", DATA[:4]), path, "too few rows")


def test_partitioned_fits_are_tested_from_the_r_factor(path):
    partitions = dd.from_pandas(DATA, 3)
    assert_refused(fit_exact("y ~ age + rare_reference", partitions), path, "has only 1 row")
    assert_refused(fit_exact("y ~ age", partitions, weights="weight"), path, "weighted sums")
    assert save_and_load(fit_exact("y ~ age * arm + sex", partitions), path).n == ROW_COUNT


def test_mixed_fits_without_rows_are_refused(path):
    assert_refused(drop_rows(fit_exact("y ~ age + (1 | patient)", DATA)), path, "holds no rows")


@pytest.mark.parametrize(
    ("formula", "prior", "cause"),
    [("y ~ age", sr.GPrior("n"), "g-prior holds"), ("y ~ scale(age)", sr.Flat(), r"scale\(age\)")],
)
def test_an_update_by_one_row_is_refused(formula, prior, cause, path):
    updated = fit_exact(formula, DATA[:-1], prior=prior).update(DATA[-1:])
    assert_refused(updated, path, cause)
    assert_refused(drop_rows(updated), path, cause)
    assert save_and_load(fit_exact(formula, DATA[:50], prior=prior).update(DATA[50:]), path).n == 90


def test_bayes_factors_work_without_the_outcome_hash(path):
    fits = [
        fit_exact(f, DATA, prior=sr.GPrior("n")) for f in ("y ~ age", "y ~ arm", "weight ~ age")
    ]
    loaded = save_and_load(fits[0], path)
    assert sr.log_bayes_factor(loaded, fits[1]) == sr.log_bayes_factor(*fits[:2])
    with pytest.raises(sr.StanregError, match="different outcomes"):
        sr.log_bayes_factor(loaded, fits[2])


def test_explicit_knots_give_a_basis_that_is_independent_of_the_rows():
    data = DATA.assign(y=np.sin(DATA.age / 15) + DATA.y / 1000)
    fits = [fit_exact(f"y ~ s(age, {KNOTS})", rows) for rows in (data, data[:40])]
    first, second = (fit.record.design.mean.smooths[0] for fit in fits)
    assert first.knots.tolist() == [20, 40, 60, 80]
    assert np.array_equal(first.values, second.values)
    assert_allclose(fits[0].predict(data)["mean"], data.y, atol=0.1)


@pytest.mark.parametrize("knots", ["[1, 2]", "[3, 2, 1]", "5", "[1, 2, age]", "[1, 2, 3], k=3"])
def test_invalid_knots_are_refused(knots):
    with pytest.raises(sr.StanregError, match="knots"):
        fit_exact(f"y ~ s(age, knots={knots})", DATA)


def test_the_command_line_prints_a_refused_fit(tmp_path, capsys):
    DATA.to_csv(tmp_path / "data.csv", index=False)
    outputs = [tmp_path / "fit.nc", tmp_path / "fit.html"]
    options = ["--method", "exact", "--no-data", "--save", outputs[0], "--report", outputs[1]]

    def run_fit(formula):
        return main(["fit", *map(str, [tmp_path / "data.csv", formula, *options])])

    assert run_fit("y ~ age + carrier") == 2
    printed = capsys.readouterr()
    assert "Intercept" in printed.out and "--no-data" in printed.err and "carrier" in printed.err
    assert not any(output.exists() for output in outputs)
    assert run_fit("y ~ age + (1 | patient)") == 0
    assert not any(b"secret" in output.read_bytes() for output in outputs)
