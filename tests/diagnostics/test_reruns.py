"""What the check covers, when a fit is sampled again, and what the verdict then advises."""

import logging
from dataclasses import replace

import numpy as np
import pytest

import stanreg as sr
from stanreg.cmdstan import chains
from tests.support import FTO, simulate_grouped_data


def patch_output(monkeypatch, transform):
    """Apply `transform(values, columns, options)` to CmdStan's output, and record the options."""
    run_chains, recorded_options = chains.run_chains, []

    def run_and_transform(program, data, options, *arguments):
        recorded_options.append(options)
        output = run_chains(program, data, options, *arguments)
        values = output.values.copy()
        transform(values, output.columns, options)
        return replace(output, values=values)

    monkeypatch.setattr(chains, "run_chains", run_and_transform)
    return recorded_options


def mark_divergence(values, columns, options):
    values[0, 0, columns.index("divergent__")] = 1


@pytest.mark.slow
def test_every_sampled_quantity_has_a_row():
    options = {"errors": sr.Student(4), "variance": "~ (1 | f)", "seed": 1}
    fit = sr.fit("y ~ s(t, k=4) + (x | g) + (1 | h)", simulate_grouped_data(120), **options)
    assert set(fit.check().table.index) == {
        *fit.summary().index,
        "(joint shape)",
        *("smooth[1]", "smooth[2]", "centered sd(Intercept|g)", "centered cor(Intercept,x|g)"),
        *(f"effect({term}|g)[g{k}]" for k in range(5) for term in ("Intercept", "x")),
        *(f"effect(Intercept|h)[h{k}]" for k in range(3)),
        *(f"effect(log_sigma:Intercept|f)[{level}]" for level in "ab"),
    }


def test_one_group_effect_that_has_not_converged_fails(monkeypatch):
    def shift_one_chain(values, columns, options):
        values[0, :, columns.index("u.1.3")] += 3

    patch_output(monkeypatch, shift_one_chain)
    with pytest.warns(sr.CheckWarning, match=r"disagree on 'effect\(Intercept\|g\)\[g2\]' "):
        sr.fit("y ~ x + (1 | g)", simulate_grouped_data(60), errors="student", seed=1)


@pytest.mark.parametrize(
    ("sampler", "expected_runs", "advice"),
    [
        (None, [0.95, 0.99, 0.998], "persist at adapt_delta=0.998"),
        ({"adapt_delta": 0.9}, [0.9], "'adapt_delta': 0.99}"),
        ({"adapt_delta": 0.99}, [0.99], "'adapt_delta': 0.999}"),
    ],
)
def test_the_advice_follows_the_options_that_ran(
    monkeypatch, caplog, sampler, expected_runs, advice
):
    recorded_options = patch_output(monkeypatch, mark_divergence)
    with caplog.at_level(logging.INFO, "stanreg"), pytest.warns(sr.CheckWarning, match=advice):
        sr.fit("y ~ x + (1 | g)", simulate_grouped_data(60), sampler=sampler, seed=1)
    assert [options["adapt_delta"] for options in recorded_options] == expected_runs
    messages = [record.message for record in caplog.records if record.name.startswith("stanreg")]
    assert len(messages) == len(expected_runs) - 1
    assert all(
        f"adapt_delta={delta}" in text
        for delta, text in zip(expected_runs[1:], messages, strict=True)
    )


def test_a_default_run_with_too_few_effective_draws_is_extended(mice, caplog):
    sampler = {"max_treedepth": 1, "adapt_delta": 0.95}
    with caplog.at_level(logging.INFO, "stanreg"):
        fit = sr.fit(FTO, mice, sampler=sampler, seed=1)
    assert "Extending the run" in caplog.text
    assert fit.check().passed
    assert fit.idata.posterior.sigma.shape == (4, 1000)
    for options in ({"draws": 999, "sampler": sampler}, {"sampler": sampler | {"thin": 1}}):
        with pytest.warns(sr.CheckWarning, match=r"Too few effective draws.*draws=\d+"):
            sr.fit(FTO, mice, seed=1, **options)


def test_a_mismatch_is_never_sampled_again(mice, monkeypatch):
    def shift_and_repeat(values, columns, options):
        values[:] = np.repeat(values[:, ::20], 20, axis=1)
        values[..., columns.index("z.1")] += 1

    recorded_options = patch_output(monkeypatch, shift_and_repeat)
    with pytest.warns(sr.CheckWarning, match="(?s)Too few effective.*do not match"):
        sr.fit(FTO, mice, seed=1)
    assert len(recorded_options) == 1


def test_the_verdict_is_about_the_sampler(mice):
    verdict = sr.fit(FTO, mice, seed=1).check().verdict
    assert verdict.startswith("Check passed for the sampler:")
    assert "does not test whether the model fits the data" in verdict
    assert "not an independent test" in sr.fit(FTO, mice, method="exact", seed=1).check().verdict
