"""Failure codes, the text generated from them, and the removal of labels."""

import pickle

import numpy as np
import pandas as pd
import pytest

import stanreg as sr
from stanreg.diagnostics.check import check_draws
from stanreg.diagnostics.result import Check, redact_check
from stanreg.distributions.draws import Draws
from stanreg.models.reference_density import ReferenceDensity, Scores
from stanreg.models.stan_job import ModelDiagnostics
from stanreg.utils.failure import Failure

EFFECT = "effect(Intercept|id)[secret]"


class StandardNormalDensity(ReferenceDensity):
    def compute_coordinates(self, draws):
        return {"x": draws.coefficients[..., 0]}

    def compute_scores(self, draws):
        return Scores({"x": -draws.coefficients.ravel()}, [])


def check_with_effect(effect_draws, failures=()):
    draws = Draws(np.random.default_rng(0).normal(size=(4, 1000, 1)), {})
    diagnostics = ModelDiagnostics({EFFECT: effect_draws}, failures)
    return check_draws(draws, ("x",), StandardNormalDensity(), diagnostics)


@pytest.mark.parametrize(
    ("chain_offsets", "codes"),
    [([0, 0, 0, 9], ["high_r_hat", "low_ess"]), ([0, 0, 0, np.nan], ["non_finite_draws"])],
)
def test_redaction_keeps_a_failure_of_group_effects(chain_offsets, codes):
    noise = np.random.default_rng(1).normal(size=(4, 1000))
    check = check_with_effect(noise + np.array(chain_offsets)[:, None])
    assert "secret" in check.verdict
    redacted = redact_check(check)
    assert [failure.code for failure in redacted.failures] == codes
    assert set(redacted.table.index) - {"(joint shape)"} == {"x"}
    assert "1 of the group effects" in redacted.verdict
    assert b"secret" not in pickle.dumps(redacted)
    assert redact_check(redacted).verdict == redacted.verdict


def test_redaction_keeps_the_verdict_of_a_passed_check():
    check = check_with_effect(np.random.default_rng(1).normal(size=(4, 1000)))
    assert redact_check(check).passed
    assert redact_check(check).verdict == check.verdict


def test_redaction_removes_rows_and_values_of_a_missed_mode():
    details = {"predictor": "mean", "row": "secret", "values": [12.25, 47.5]}
    details |= {"outlier_rows": ["secret"], "probabilities": [0.7, 0.3]}
    check = Check(pd.DataFrame(), 0, None, (Failure("missed_mode", details),))
    assert "fitted value of row secret is near 12.25 in one (about 70% of the" in check.verdict
    redacted = redact_check(check)
    assert redacted.failures == (Failure("missed_mode", {"probabilities": [0.7, 0.3]}),)
    assert "one has about 70% of the mass and another about 30%" in redacted.verdict


def test_redaction_removes_the_worst_effect_of_a_mismatch():
    details = {"parameters": ["x", EFFECT], "worst_parameter": EFFECT}
    details |= {"shift": 0.5, "spread": 1.0, "z": 9.0}
    redacted = redact_check(Check(pd.DataFrame(), 0, 4.0, (Failure("exact_mismatch", details),)))
    assert "'x', and 1 of the group effects. A group effect is off by +0.50" in redacted.verdict
    assert b"secret" not in pickle.dumps(redacted)


def test_enumeration_verdict_names_no_sampler(mice):
    verdict = sr.select("weight ~ genotype * age", mice).check().verdict
    assert verdict == "Check passed: every model was enumerated."
