"""Formulas that R also accepts fit R's model, or raise. `r_reference/record.R` records R's fits."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import stanreg as sr
from stanreg.data.table import read_columns
from stanreg.design.model_data import build_model_data
from stanreg.formula.r_syntax import translate_source

DIRECTORY = Path(__file__).parent / "r_reference"
ROWS, NEW_ROWS, MODELS, GROUPS = (
    pd.read_csv(DIRECTORY / f"{name}.csv") for name in ("rows", "new_rows", "models", "groups")
)
# The only accepted reasons to refuse a formula that R fits.
REFUSALS = (
    "crossed with itself",
    "is ambiguous: an interaction",
    "has no terms, because",
    "specify both",
)


def build_quietly(formula):
    with warnings.catch_warnings(action="ignore", category=sr.StanregWarning):
        model_data = build_model_data(formula, ROWS)
        return model_data.design, model_data.design.build_weighted_rows(model_data.rows)


def find_refusal(formula):
    try:
        build_quietly(formula)
    except sr.StanregError as error:
        return str(error)
    return None


@pytest.mark.parametrize("expected", list(MODELS.itertuples()), ids=MODELS.formula)
def test_column_space_and_predictions_match_r(expected):
    try:
        design, matrix = build_quietly(expected.formula)
    except sr.StanregError as error:
        if any(reason in str(error) for reason in REFUSALS):
            return
        raise
    for source in design.mean.sources:
        assert translate_source(source, ROWS.columns) == source
    X, y = matrix[:, :-2], matrix[:, -2]
    norms = np.maximum(np.linalg.norm(X, axis=0), 1e-300)
    coefficients, _, rank, _ = np.linalg.lstsq(X / norms, y, rcond=1e-10)
    coefficients /= norms
    assert rank == expected.rank
    assert np.sum((y - X @ coefficients) ** 2) == pytest.approx(expected.rss, rel=1e-7)
    if rank < X.shape[1]:  # `fit` rejects collinear columns, for which R gives NA
        assert expected.rank < expected.columns
        return
    if pd.isna(expected.predictions):
        return
    new_rows = read_columns(NEW_ROWS, design.roles)
    with warnings.catch_warnings(record=True, action="always") as caught:
        predictions = design.mean.build_matrix(new_rows) @ coefficients
    predictions += design.mean.evaluate_offset(new_rows)
    assert_allclose(predictions, np.array(expected.predictions.split(), float), 1e-6, 1e-7)
    assert any("boundary knots" in str(item.message) for item in caught) == expected.warns


@pytest.mark.slow
def test_few_formulas_are_refused_and_the_advised_terms_resolve_the_ambiguity():
    refusals = {formula: text for formula in MODELS.formula if (text := find_refusal(formula))}
    assert len(refusals) < 0.2 * len(MODELS)
    advised = [f + text.split("append:")[1] for f, text in refusals.items() if "append:" in text]
    assert advised
    assert list(filter(find_refusal, advised)) == []


@pytest.mark.parametrize("expected", list(GROUPS.itertuples()), ids=GROUPS.formula)
def test_group_effects_span_the_same_space_as_in_lme4(expected):
    model_data = build_model_data(expected.formula, ROWS)
    Z = np.hstack(
        [
            group.build_matrix(model_data.rows)
            * (group.encode_levels(model_data.rows) == level_index)[:, None]
            for group in model_data.design.mean.groups
            for level_index in range(len(group.levels))
        ]
    )
    effects, _, rank, _ = np.linalg.lstsq(Z, ROWS.y)
    assert rank == expected.rank
    assert np.sum((ROWS.y - Z @ effects) ** 2) == pytest.approx(expected.rss, rel=1e-7)
