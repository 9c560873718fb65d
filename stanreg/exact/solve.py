"""Integration over σ, in closed form for a conjugate prior, and over one hyperparameter φ."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import gammaln, ndtr

from stanreg.distributions.marginals import InverseChi, Tabulated, compute_expectation
from stanreg.distributions.quadrature import (
    NORMAL_SCORES,
    QuadratureGrid,
    integrate_log_density,
    interpolate_quantiles,
)
from stanreg.distributions.resolved_priors import ResolvedPriors
from stanreg.distributions.scale_priors import FixedValue, InverseGamma, SigmaPrior
from stanreg.exact.conditional import ConditionalPosterior
from stanreg.exact.posterior import ExactPosterior, QuadratureNode, ScaleTransform
from stanreg.utils.arrays import FloatArray

SIGMA = ScaleTransform(sigma_exponent=1.0, phi_coefficient=0.0)


@dataclass(frozen=True)
class HyperparameterIntegrand:
    """Linear models indexed by φ, such as the log of a ratio of standard deviations.

    `log_prior(φ, log σ)` is the log density of φ given σ, and `scales` holds the parameters to
    report. If `independent`, that density does not depend on σ. The initial grid of φ has the
    center `start` and the spacing `step`.
    """

    conditional: Callable[[float], ConditionalPosterior]
    log_prior: Callable[[float, FloatArray], FloatArray | float]
    scales: dict[str, ScaleTransform]
    start: float = 0.0
    step: float = 1.0
    independent: bool = False


@dataclass(frozen=True)
class _SigmaIntegral:
    """The integral over σ at one value of φ. `log_sigma` is a float if σ is fixed."""

    conditional: ConditionalPosterior
    log_sigma: QuadratureGrid | float
    log_mass: float

    def build_node(self, weight: float) -> QuadratureNode:
        if isinstance(self.log_sigma, QuadratureGrid):
            grid = self.log_sigma
            return QuadratureNode(
                self.conditional,
                np.exp(grid.nodes),
                weight * grid.weights,
                grid.compute_quantiles(),
            )
        sigma, quantiles = np.exp([self.log_sigma]), np.full(len(NORMAL_SCORES), self.log_sigma)
        return QuadratureNode(self.conditional, sigma, np.array([weight]), quantiles)


def solve_posterior(
    conditional: ConditionalPosterior, terms: tuple[str, ...], priors: ResolvedPriors
) -> ExactPosterior:
    """Compute the posterior of a model whose only scale parameter is σ."""
    prior = priors.sigma
    if isinstance(prior, InverseGamma) and conditional.conjugate:
        return _solve_conjugate(conditional, terms, prior, priors.proper)
    sigma_integral = _integrate_sigma(conditional, prior, lambda log_sigma: 0.0)
    node = sigma_integral.build_node(1.0)
    scales = {} if isinstance(prior, FixedValue) else {"sigma": SIGMA}
    marginals: dict[str, InverseChi | Tabulated] = {
        name: _tabulate_marginal(scale, [node], np.zeros(1), node.log_sigma_quantiles)
        for name, scale in scales.items()
    }
    return ExactPosterior(
        terms, (node,), math.inf, scales, marginals, sigma_integral.log_mass, priors.proper
    )


def integrate_hyperparameter(
    integrand: HyperparameterIntegrand, terms: tuple[str, ...], priors: ResolvedPriors
) -> ExactPosterior:
    """Compute the posterior of a model with one hyperparameter φ in addition to σ."""
    sigma_integrals: dict[float, _SigmaIntegral] = {}

    def compute_log_mass(phi: float) -> float:
        sigma_integrals[phi] = _integrate_sigma(
            integrand.conditional(phi),
            priors.sigma,
            lambda log_sigma: integrand.log_prior(phi, log_sigma),
        )
        return sigma_integrals[phi].log_mass

    phi_grid = integrate_log_density(
        np.vectorize(compute_log_mass, otypes=[float]),
        integrand.start + integrand.step * np.arange(-4, 5),
    )
    nodes = [
        sigma_integrals[phi].build_node(weight)
        for phi, weight in zip(phi_grid.nodes, phi_grid.weights, strict=True)
    ]
    is_sigma_fixed = isinstance(priors.sigma, FixedValue)
    scales = integrand.scales if is_sigma_fixed else {"sigma": SIGMA, **integrand.scales}
    phi_quantiles = phi_grid.compute_quantiles()
    marginals: dict[str, InverseChi | Tabulated] = {}
    for name, scale in scales.items():
        if is_sigma_fixed or not scale.sigma_exponent:
            shift = scale.sigma_exponent * math.log(nodes[0].sigma[0])
            quantiles = np.sort(shift + scale.phi_coefficient * phi_quantiles)
        else:
            quantiles = _compute_mixture_quantiles(scale, phi_grid, nodes)
        marginals[name] = _tabulate_marginal(scale, nodes, phi_grid.nodes, quantiles)
    df, prior = math.inf, priors.sigma
    if integrand.independent and isinstance(prior, InverseGamma) and nodes[0].conditional.conjugate:
        # Each φ needs one Student-t component, instead of a grid of normal components.
        sigma_posteriors = [_compute_conjugate_sigma(node.conditional, prior) for node in nodes]
        df = sigma_posteriors[0].df
        nodes = [
            replace(node, sigma=np.sqrt([sigma.sum_squares / df]), weights=np.array([weight]))
            for node, sigma, weight in zip(nodes, sigma_posteriors, phi_grid.weights, strict=True)
        ]
    return ExactPosterior(
        terms,
        tuple(nodes),
        df,
        scales,
        marginals,
        phi_grid.log_integral,
        priors.proper,
        phi_grid.nodes,
        phi_quantiles,
    )


def _compute_conjugate_sigma(conditional: ConditionalPosterior, prior: InverseGamma) -> InverseChi:
    diagonal = conditional.diagonal
    df = prior.df + conditional.count - len(diagonal.center)
    return InverseChi(df, prior.sum_squares + diagonal.rss * diagonal.unit**2)


def _solve_conjugate(
    conditional: ConditionalPosterior, terms: tuple[str, ...], prior: InverseGamma, proper: bool
) -> ExactPosterior:
    """Compute the closed form in which 1/σ² is gamma and the coefficients are Student-t."""
    diagonal, marginal = conditional.diagonal, _compute_conjugate_sigma(conditional, prior)
    df, sum_squares = marginal.df, marginal.sum_squares
    log_evidence = (
        conditional.log_constant
        - len(diagonal.center) * math.log(diagonal.unit)
        + prior.log_normalizer
        + gammaln(df / 2)
        - df / 2 * math.log(sum_squares / 2)
        - math.log(2)
    )
    node = QuadratureNode(conditional, np.sqrt([sum_squares / df]), np.ones(1), np.zeros(0))
    return ExactPosterior(
        terms, (node,), df, {"sigma": SIGMA}, {"sigma": marginal}, float(log_evidence), proper
    )


def _integrate_sigma(
    conditional: ConditionalPosterior,
    prior: SigmaPrior,
    log_phi_prior: Callable[[FloatArray], FloatArray | float],
) -> _SigmaIntegral:
    if isinstance(prior, FixedValue):
        log_sigma = np.log([prior.value])
        return _SigmaIntegral(
            conditional,
            log_sigma[0],
            (conditional.compute_log_likelihood(log_sigma) + log_phi_prior(log_sigma))[0],
        )
    # A prior-data conflict can give two modes: at the least-squares fit and at the prior mean.
    diagonal = conditional.diagonal
    residual_df = max(conditional.count - len(diagonal.center), 1)
    has_prior = diagonal.prior_root > 1e-8
    prior_mean_ss = np.sum((diagonal.effects[has_prior] / diagonal.prior_root[has_prior] ** 2) ** 2)
    low, high = (
        np.log((diagonal.rss or 1.0) / residual_df + np.array([0, prior_mean_ss / residual_df])) / 2
    )
    step = 0.7 / math.sqrt(2 * residual_df)
    node_count = min(29 + int((high - low) / step), 2000)
    initial_nodes = math.log(diagonal.unit) + np.linspace(
        low - 14 * step, high + 14 * step, node_count
    )
    grid = integrate_log_density(
        lambda log_sigma: (
            conditional.compute_log_likelihood(log_sigma)
            + prior.compute_log_density(log_sigma)
            + log_phi_prior(log_sigma)
        ),
        initial_nodes,
    )
    return _SigmaIntegral(conditional, grid, grid.log_integral)


def _compute_mixture_quantiles(
    scale: ScaleTransform, phi_grid: QuadratureGrid, nodes: list[QuadratureNode]
) -> FloatArray:
    """Compute the quantiles of log σ + phi_coefficient·φ at `NORMAL_SCORES`.

    The CDF given φ is averaged over a grid of φ that is refined until the conditional distributions
    at adjacent nodes overlap.
    """
    conditional_quantiles = np.array([node.log_sigma_quantiles for node in nodes])
    conditional_quantiles += scale.phi_coefficient * phi_grid.nodes[:, None]
    median_index, one_sd_index = np.searchsorted(NORMAL_SCORES, [0.0, 1.0])
    shifts = np.abs(np.gradient(conditional_quantiles[:, median_index])) / (
        conditional_quantiles[:, one_sd_index] - conditional_quantiles[:, median_index]
    )
    refinement = np.clip(
        np.ceil(shifts[phi_grid.weights > 1e-6].max()), 1, max(1, 4096 // len(nodes))
    )
    fine_grid = phi_grid.refine(int(refinement))
    is_retained = fine_grid.weights > 1e-13
    curves = CubicSpline(phi_grid.nodes, conditional_quantiles)(fine_grid.nodes[is_retained])
    values = np.linspace(curves.min(), curves.max(), 3001)
    probabilities = ndtr(NORMAL_SCORES)
    cdf = np.zeros(len(values))
    for weight, curve in zip(fine_grid.weights[is_retained], curves, strict=True):
        cdf += weight * np.interp(values, curve, probabilities, left=0, right=1)
    return interpolate_quantiles(values, cdf)


def _tabulate_marginal(
    scale: ScaleTransform, nodes: list[QuadratureNode], phi: FloatArray, quantiles: FloatArray
) -> Tabulated:
    weights = np.concatenate([node.weights for node in nodes])
    values = np.concatenate(
        [
            scale.evaluate(np.log(node.sigma), phi_value)
            for node, phi_value in zip(nodes, phi, strict=True)
        ]
    )
    mean = compute_expectation(weights, values)
    sd = np.sqrt(compute_expectation(weights, (values - mean) ** 2))
    return Tabulated(quantiles, scale.is_log_scale, float(mean), float(sd))
