"""Each `sampler=` option takes effect in CmdStan, or is refused by name."""

import threading
import time
from pathlib import Path

import numpy as np
import pytest
from cmdstanpy import CmdStanModel

import stanreg as sr
from stanreg.cmdstan.options import merge_sampler_options
from tests.support import FTO

pytestmark = pytest.mark.filterwarnings("ignore::stanreg.CheckWarning")

# Steps so small that every draw equals the initial value.
STATIONARY = {"adapt_engaged": False, "iter_warmup": 0, "step_size": 1e-9, "max_treedepth": 1}


@pytest.fixture
def run_fit(mice):
    def run(sampler, **options):
        return sr.fit(FTO, mice, sampler=sampler, **{"seed": 1, "draws": 200, **options})

    return run


@pytest.fixture
def run_chain(run_fit, monkeypatch):
    """Run one chain, and return CmdStan's console output and its inverse metric."""
    results, sample = [], CmdStanModel.sample

    def record_sample(model, **options):
        result = sample(model, **options)
        results.append((Path(result.stdout_files[0]).read_text(), result.inv_metric))
        return result

    monkeypatch.setattr(CmdStanModel, "sample", record_sample)

    def run(sampler):
        results.clear()
        run_fit(sampler, chains=1)
        return results[0]

    return run


def get_statistic(fit, name):
    return fit.idata.sample_stats[name].to_numpy()


def test_adapt_delta(run_fit):
    high, low = (get_statistic(run_fit({"adapt_delta": d}), "step_size") for d in (0.99, 0.6))
    assert high.mean() < low.mean() / 1.5


def test_max_treedepth(run_fit):
    assert get_statistic(run_fit({}), "tree_depth").max() > 1
    assert get_statistic(run_fit({"max_treedepth": 1}), "tree_depth").max() == 1


def test_iter_warmup(run_chain):
    assert "num_warmup = 321" in run_chain({"iter_warmup": 321})[0]


def test_thin(run_fit):
    thinned = get_statistic(run_fit({"thin": 3}), "lp")
    assert np.array_equal(thinned, get_statistic(run_fit({"thin": 1}, draws=600), "lp")[:, ::3])


@pytest.mark.parametrize("warmup", [None, 60])
@pytest.mark.parametrize(("metric", "shape"), [("diag", (1, 5)), ("dense_e", (1, 5, 5))])
def test_metric_is_estimated_even_in_a_short_warmup(run_chain, metric, shape, warmup):
    console, inverse_metric = run_chain({"metric": metric, "iter_warmup": warmup})
    assert inverse_metric.shape == shape
    assert not (inverse_metric == 1).any()
    assert "WARNING" not in console


@pytest.mark.parametrize("step_size", [0.3, [0.1, 0.2], (0.1, 0.2), np.array([0.1, 0.2])])
def test_step_size(run_fit, step_size):
    fit = run_fit({"step_size": step_size, "adapt_engaged": False}, chains=2)
    assert (step_size == get_statistic(fit, "step_size").T).all()


def test_inits_as_values(run_fit):
    inits = [{"beta": [1.0, 2, 3, 4]}, {"beta": np.array([5.0, 6, 7, 8])}]
    for value, indices in [(inits[0], [0, 0]), (inits, [0, 1])]:
        fit = run_fit(STATIONARY | {"inits": value}, program="textbook", chains=2)
        expected = [inits[index]["beta"] for index in indices]
        assert np.allclose(fit.record.draws.coefficients[:, 0], expected, atol=1e-6)


def test_inits_as_a_radius(run_fit):
    fit = run_fit(STATIONARY | {"inits": 0.01}, program="textbook")
    assert 0.005 < np.abs(fit.record.draws.coefficients).max() < 0.0101


def test_inits_that_are_not_parameters_are_refused(run_fit):
    with pytest.raises(sr.StanregError, match="sets 'beta', but .* are 'z'.*\"textbook\".*'beta'"):
        run_fit({"inits": {"beta": [0, 0, 0, 0]}})
    with pytest.raises(sr.StanregError, match="sets 'sigma', but .* are 'beta', 'precision'"):
        run_fit({"inits": {"sigma": 1}}, program="textbook")


def test_adapt_engaged_false_drops_the_default_adaptation_options(run_fit):
    sampler = {"adapt_engaged": False, "step_size": 0.2}
    assert (get_statistic(run_fit(sampler, errors="student"), "step_size") == 0.2).all()
    defaults = {"adapt_delta": 0.95, "adapt_init_phase": 10, "thin": 2}
    assert merge_sampler_options(defaults, sampler) == {"thin": 2, **sampler}


@pytest.mark.parametrize(("length", "warmup"), [(200, None), (10, None), (30, 100)])
@pytest.mark.parametrize(
    ("name", "argument"),
    [
        ("adapt_init_phase", "init_buffer"),
        ("adapt_metric_window", "window"),
        ("adapt_step_size", "term_buffer"),
    ],
)
def test_warmup_phases(run_chain, name, argument, length, warmup):
    console, inverse_metric = run_chain({name: length, "iter_warmup": warmup})
    assert f" {argument} = {length}\n" in console
    assert "WARNING" not in console
    assert ((inverse_metric > 0.05) & (inverse_metric != 1)).all()


def test_sig_figs(run_fit):
    for digits in (3, 12):
        values = get_statistic(run_fit({"sig_figs": digits}), "energy").ravel()
        assert all(float(f"{value:.{digits}g}") == value for value in values)
        assert any(float(f"{value:.{digits - 1}g}") != value for value in values)


@pytest.mark.parametrize("limit", [1, 3])
def test_parallel_chains(run_fit, monkeypatch, limit):
    active, counts, sample = set(), [], CmdStanModel.sample
    barrier = threading.Barrier(limit, timeout=60)

    def count_calls(model, **options):
        active.add(options["chain_ids"][0])
        barrier.wait()
        time.sleep(0.05)
        counts.append(len(active))
        result = sample(model, **options)
        active.remove(options["chain_ids"][0])
        return result

    monkeypatch.setattr(CmdStanModel, "sample", count_calls)
    run_fit({"parallel_chains": limit}, chains=6)
    assert max(counts) == limit


@pytest.mark.parametrize(
    ("sampler", "expected"),
    [
        ({"adapt_detla": 0.9}, "Did you mean 'adapt_delta'"),
        ({"adapt_delta": 2}, "adapt_delta must be less than 1"),
        ({"max_treedepth": 0}, "max_treedepth must"),
        ({"iter_warmup": 0}, "iter_warmup=0 needs adapt_engaged=False"),
        ({"thin": 1.5}, "thin must"),
        ({"metric": "metric.json"}, "metric must be one of"),
        ({"step_size": [0.1, 0]}, "step_size must be a finite number greater than 0"),
        ({"step_size": [0.1, 0.2]}, "step_size must have one value for each of the 4 chains"),
        ({"inits": -1}, "inits must not be negative"),
        ({"inits": "inits.json"}, "inits, unless"),
        ({"inits": {"z": object()}}, "inits cannot be written"),
        ({"adapt_engaged": "no"}, "adapt_engaged must be True or False"),
        ({"adapt_init_phase": -1}, "adapt_init_phase must"),
        ({"adapt_metric_window": 0}, "adapt_metric_window must .* at least 2"),
        ({"adapt_step_size": 0}, "adapt_step_size must .* at least 1"),
        ({"sig_figs": 19}, "sig_figs must"),
        ({"parallel_chains": 0}, "parallel_chains must"),
        ({"adapt_engaged": False, "adapt_delta": 0.9}, "'adapt_delta' .* adapt_engaged=False"),
        ({"adapt_engaged": False, "adapt_step_size": 9}, "'adapt_step_size' .* adapt_engaged"),
        ({"adapt_engaged": False, "metric": "dense_e"}, "'metric' .* adapt_engaged=False"),
        ({"metric": "unit_e", "adapt_init_phase": 9}, "'adapt_init_phase' .* metric=\"unit_e\""),
        ({"metric": "diag_e", "iter_warmup": 19}, "'metric' .* iter_warmup=19"),
        ({"adapt_init_phase": 99, "iter_warmup": 100}, "adapt_init_phase=99.* iter_warmup=100"),
    ],
)
def test_invalid_and_conflicting_options_are_refused(run_fit, sampler, expected):
    with pytest.raises(sr.StanregError, match=expected):
        run_fit(sampler)
