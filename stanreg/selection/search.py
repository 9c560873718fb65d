"""MCMC over models, for spaces that are too large to enumerate.

This is weighted tempered Gibbs sampling (Zanella and Roberts, 2019). Each step makes one move, and
favors terms whose current state has a low conditional probability. An importance weight on each
visit corrects that bias. The sampler mixes well between highly correlated terms.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, logsumexp

from stanreg.diagnostics import convergence
from stanreg.diagnostics.advice import MIN_ESS
from stanreg.diagnostics.result import Check
from stanreg.selection.marginal_likelihood import MarginalLikelihood
from stanreg.selection.model_posterior import MODEL_SAMPLE_SIZE, ModelPosterior
from stanreg.selection.moves import MoveEvaluator
from stanreg.utils import progress
from stanreg.utils.arrays import BoolArray, FloatArray, IntArray
from stanreg.utils.failure import Failure

CHAIN_COUNT = 4
INITIAL_STEPS = 2_000
MAX_STEPS = 64_000
# All improbable terms together are proposed as often as this number of included terms.
_EXPLORATION_RATE = 2.0
_MAX_INCLUSION_MCSE = 0.015  # the Monte Carlo SE allowed in an inclusion probability
_MAX_MONITORED_TERMS = 60


@dataclass
class _Chains:
    """The state of all chains. `models` has the shape (chains, free terms).

    Each entry of `visits` holds one step's packed models, log Bayes factors, log posteriors and log
    importance weights, by chain. `log_total` is the log of the sum of those weights.
    """

    likelihood: MarginalLikelihood
    rng: np.random.Generator
    models: BoolArray
    visits: list[tuple[NDArray[np.uint8], FloatArray, FloatArray, FloatArray]] = field(
        default_factory=list
    )
    inclusion: FloatArray | float = 0.0
    log_total: float = -np.inf
    unfittable_count: int = 0
    rate_multiplier: FloatArray | float = 1.0

    @cached_property
    def _evaluator(self) -> MoveEvaluator:
        return MoveEvaluator(self.likelihood.space)

    def evaluate_moves(self) -> tuple[FloatArray, FloatArray, BoolArray]:
        """Compute the log Bayes factor and log posterior after each move.

        Both have the shape (chains, moves + 1), with the current model last. The third result is a
        mask (chains, moves) of the allowed moves.
        """
        term_counts, allowed = self._evaluator.count_terms(self.models)
        neighbor_fits = map(self._evaluator.fit_neighbors, self.models, allowed, strict=True)
        column_counts, rss, is_fittable = map(np.array, zip(*neighbor_fits, strict=True))
        self.unfittable_count += int(np.sum(allowed & ~is_fittable))
        allowed &= is_fittable
        log_factor = np.full(rss.shape, -np.inf)
        log_factor[allowed] = self.likelihood.compute_posteriors(
            column_counts[allowed], rss[allowed]
        ).log_bayes_factor
        return (
            log_factor,
            log_factor + self.likelihood.space.log_prior[term_counts],
            allowed[:, :-1],
        )

    def end_warmup(self) -> None:
        """Discard the visits, and lower the proposal rate of terms with inclusion near 1."""
        self.rate_multiplier = np.clip(4 * (1 - self.inclusion), 0.02, 1.0)[
            self._evaluator.leading_terms
        ]
        self.visits, self.inclusion, self.log_total = [], 0.0, -np.inf

    def run_step(self) -> None:
        log_factor, log_posterior, allowed = self.evaluate_moves()
        log_ratio = log_posterior[:, :-1] - log_posterior[:, -1:]
        # The inclusion probability of each move's leading term, given the other terms.
        conditional_inclusion = expit(
            np.where(self.models[:, self._evaluator.leading_terms], -log_ratio, log_ratio)
        )
        log_rate = np.log(
            self.rate_multiplier * conditional_inclusion + _EXPLORATION_RATE / log_ratio.shape[1]
        )
        log_rate += np.logaddexp(0, log_ratio)
        log_rate[~allowed] = -1e300
        max_log_rate = log_rate.max(axis=1)
        cumulative_rates = np.cumsum(np.exp(log_rate - max_log_rate[:, None]), axis=1)
        log_weight = np.minimum(-max_log_rate - np.log(cumulative_rates[:, -1]), 30.0)
        packed = np.packbits(self.models, axis=1, bitorder="little")
        self.visits.append(
            (packed, log_factor[:, -1].copy(), log_posterior[:, -1].copy(), log_weight)
        )
        previous_log_total = self.log_total
        self.log_total = float(np.logaddexp.reduce([self.log_total, *log_weight]))
        self.inclusion *= np.exp(previous_log_total - self.log_total)
        self.inclusion += (
            np.exp(log_weight - self.log_total) @ conditional_inclusion[:, : self.models.shape[1]]
        )
        self.apply_moves(cumulative_rates, allowed.any(axis=1))

    def apply_moves(self, cumulative_rates: FloatArray | IntArray, is_active: BoolArray) -> None:
        """Apply one move, drawn by `cumulative_rates` (chains, moves), to each active chain."""
        move_indices = (
            cumulative_rates > self.rng.random((CHAIN_COUNT, 1)) * cumulative_rates[:, -1:]
        ).argmax(axis=1)
        moves = self._evaluator.moves
        for chain, move in zip(np.flatnonzero(is_active), move_indices[is_active], strict=True):
            self.models[chain, moves.indices[moves.indptr[move] : moves.indptr[move + 1]]] ^= True


def search_models(
    likelihood: MarginalLikelihood, seed: int, show_progress: bool | None
) -> ModelPosterior:
    """Run chains from random models of different sizes until they converge.

    The number of steps doubles from `INITIAL_STEPS` until the check passes or it reaches
    `MAX_STEPS`.
    """
    space = likelihood.space
    rng = space.model_data.statistics.create_generator(seed, *b"search")
    chains = _Chains(likelihood, rng, np.zeros((CHAIN_COUNT, len(space.free_terms)), bool))
    sizes = np.linspace(
        0, min(len(space.free_terms), space.model_data.statistics.n / 4, 100), CHAIN_COUNT
    )
    for size in range(int(sizes[-1])):
        addable = chains.evaluate_moves()[2][:, : len(space.free_terms)] & ~chains.models
        chains.apply_moves(np.cumsum(addable, axis=1), (size < sizes) & addable.any(axis=1))
    warmup_steps, steps = INITIAL_STEPS // 4, INITIAL_STEPS
    with progress.create_progress_bar(
        "Searching models", warmup_steps + steps, show_progress
    ) as bar:

        def run_until(step_count: int) -> None:
            while len(chains.visits) < step_count:
                chains.run_step()
                bar.update()

        run_until(warmup_steps)
        chains.end_warmup()
        run_until(steps)
        while not (posterior := _estimate_posterior(chains, steps)).check and steps < MAX_STEPS:
            bar.total, steps = bar.total + steps, 2 * steps
            run_until(steps)
    return posterior


def _resample_systematically(log_weight: FloatArray, size: int) -> IntArray:
    """Draw `size` indices by systematic resampling with the weights exp(`log_weight`)."""
    cumulative_weights = np.cumsum(np.exp(log_weight - log_weight.max()))
    return np.searchsorted(
        cumulative_weights, (np.arange(size) + 0.5) / size * cumulative_weights[-1]
    )


def _estimate_posterior(chains: _Chains, steps: int) -> ModelPosterior:
    space, inclusion = chains.likelihood.space, np.asarray(chains.inclusion)
    packed, log_factor, log_posterior, log_weight = (
        np.swapaxes(part, 0, 1).reshape(CHAIN_COUNT * steps, *part[0].shape[1:])
        for part in zip(*chains.visits, strict=True)
    )

    def unpack_models(visits: IntArray) -> BoolArray:
        return np.unpackbits(packed[visits], axis=-1, count=len(inclusion), bitorder="little") > 0

    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first_visits, model_indices = np.unique(keys, return_index=True, return_inverse=True)
    # The second half of each chain estimates the posterior mass of the models that the first
    # halves visited. That gives the normalizing constant; ratios of probabilities are exact.
    in_second_half = np.arange(len(model_indices)) % steps >= steps // 2
    weights = np.exp(log_weight - chains.log_total)
    early_models = np.unique(model_indices[~in_second_half])
    late_weights = weights[in_second_half]
    is_revisit = np.isin(model_indices[in_second_half], early_models)
    early_mass = max(late_weights @ is_revisit / late_weights.sum(), 1 / len(model_indices))
    log_total = logsumexp(log_posterior[first_visits[early_models]]) - np.log(early_mass)
    log_total = max(log_total, logsumexp(log_posterior[first_visits]))
    sampled, counts = np.unique(
        first_visits[model_indices[_resample_systematically(log_weight, 4 * MODEL_SAMPLE_SIZE)]],
        return_counts=True,
    )
    chain_log_weights = log_weight.reshape(CHAIN_COUNT, steps)
    trace_indices = np.array(
        [
            k * steps + _resample_systematically(row, min(steps, 4000))
            for k, row in enumerate(chain_log_weights)
        ]
    )
    uncertainty = np.minimum(inclusion, 1 - inclusion)
    most_uncertain = np.argsort(-uncertainty)[:_MAX_MONITORED_TERMS]
    monitored_terms = np.sort(most_uncertain[uncertainty[most_uncertain] > 0.02])
    traces = {
        "(log posterior)": log_posterior[trace_indices],
        "(terms)": np.bitwise_count(packed[trace_indices]).sum(-1),
    }
    traces |= {
        space.labels[space.free_terms[j] - 1]: packed[trace_indices, j // 8] >> j % 8 & 1
        for j in monitored_terms
    }
    return ModelPosterior(
        packed[first_visits],
        log_factor[first_visits],
        log_posterior[first_visits] - log_total,
        inclusion,
        unpack_models(sampled),
        counts / counts.sum(),
        None,
        _check_convergence(traces, steps),
        len(first_visits),
        chains.unfittable_count,
    )


def _check_convergence(traces: dict[str, FloatArray], steps: int) -> Check:
    """Check the convergence of the log posterior, term count and most uncertain terms."""
    values = np.array(list(traces.values()), dtype=float)
    constant = np.ptp(values, axis=(1, 2)) < 1e-9
    table = pd.DataFrame(
        {
            "ess": convergence.compute_mean_ess(values),
            "r_hat": np.where(constant, 1.0, convergence.compute_split_r_hat(values)),
        },
        index=list(traces),
    )
    table["mcse"] = values.std(axis=(1, 2)) / np.sqrt(table["ess"])
    limit = convergence.compute_r_hat_limit(table["ess"].to_numpy(), CHAIN_COUNT, 0.01 / len(table))
    of_term = np.arange(len(table)) >= 2
    precise = np.where(of_term, table["mcse"] <= _MAX_INCLUSION_MCSE, table["ess"] >= MIN_ESS)
    table["passed"] = (table["r_hat"] <= limit) & precise
    statistics = {
        "chain_count": CHAIN_COUNT,
        "step_count": steps,
        "max_r_hat": float(table["r_hat"].max()),
        "min_ess": float(table["ess"].min()),
        "max_inclusion_mcse": float(table["mcse"][of_term].max()) if of_term.any() else None,
    }
    failed = table.index[~table["passed"]].tolist()
    failures = (Failure("search_not_converged", {"parameters": failed}),) if failed else ()
    return Check(table, 0, None, failures, statistics, kind="search")
