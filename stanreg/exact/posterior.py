"""The exact posterior: a finite mixture, over σ and at most one further parameter φ."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stanreg.distributions.draws import Draws
from stanreg.distributions.marginals import (
    SUMMARY_COLUMNS,
    InverseChi,
    Marginal,
    Mixture,
    Tabulated,
)
from stanreg.distributions.quadrature import NORMAL_SCORES, iterate_interpolation_weights
from stanreg.exact.conditional import ConditionalPosterior
from stanreg.utils import validation
from stanreg.utils.arrays import FloatArray, IntArray
from stanreg.utils.exceptions import build_unknown_name_error


@dataclass(frozen=True)
class ScaleTransform:
    """A scale parameter as a function of σ and φ.

    The parameter, or its log if `is_log_scale`, is sigma_exponent·log σ + phi_coefficient·φ.
    """

    sigma_exponent: float
    phi_coefficient: float
    is_log_scale: bool = True

    def evaluate(self, log_sigma: FloatArray, phi: FloatArray) -> FloatArray:
        """Compute the parameter from `log_sigma` and `phi`, elementwise."""
        linear = self.sigma_exponent * log_sigma + self.phi_coefficient * phi
        return np.exp(linear) if self.is_log_scale else linear


@dataclass(frozen=True)
class QuadratureNode:
    """The grid of `sigma` at one value of φ, with its `weights` in the joint posterior.

    `log_sigma_quantiles` tabulates log σ given φ at `NORMAL_SCORES`, for inverse-CDF sampling.
    """

    conditional: ConditionalPosterior
    sigma: FloatArray
    weights: FloatArray
    log_sigma_quantiles: FloatArray


@dataclass(frozen=True)
class ExactPosterior:
    """A posterior with no Monte Carlo error, as `Fit.exact` returns it.

    A finite `df` means that σ is integrated in closed form, so that the coefficients are
    Student-t. `log_evidence` gives improper priors the constant 1.

    Examples
    --------
    >>> import stanreg as sr
    >>> exact = sr.fit("weight ~ age", sr.datasets.fto(), method="exact").exact
    >>> exact.summary().index.tolist()
    ['Intercept', 'age', 'sigma']
    """

    terms: tuple[str, ...]
    nodes: tuple[QuadratureNode, ...]
    df: float
    scales: dict[str, ScaleTransform]
    marginals: dict[str, InverseChi | Tabulated]
    log_evidence: float
    proper: bool
    phi: FloatArray | None = None
    phi_quantiles: FloatArray | None = None

    @property
    def log_marginal_likelihood(self) -> float | None:
        """The value of log p(y), or None under an improper prior, where it is undefined."""
        return self.log_evidence if self.proper else None

    @property
    def coefficient_count(self) -> int:
        """The number of coefficients, including any effects that follow those of `terms`."""
        return len(self.nodes[0].conditional.diagonal.center)

    @property
    def component_count(self) -> int:
        """The number of mixture components."""
        return sum(len(node.sigma) for node in self.nodes)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Summarize the marginal posterior of each parameter, with no Monte Carlo error.

        Parameters
        ----------
        prob : float, default 0.95
            The probability of the central intervals, strictly between 0 and 1.

        Returns
        -------
        DataFrame of shape (parameters, 6)
            A row for each coefficient and each scale parameter that is not fixed. The columns are
            `mean`, `sd`, `lower`, `median`, `upper` and `p_positive`. A moment that does not exist
            is NaN.

        Raises
        ------
        StanregError
            If `prob` is not strictly between 0 and 1.

        Examples
        --------
        >>> import stanreg as sr
        >>> fit = sr.fit("weight ~ age", sr.datasets.fto(), method="exact")
        >>> fit.exact.summary(prob=0.9).index.tolist()
        ['Intercept', 'age', 'sigma']
        """
        tails = validation.compute_tail_probabilities(prob)
        parts: list[Marginal] = [self.compute_coefficient_marginals(), *self.marginals.values()]
        table = np.vstack([part.summarize(tails) for part in parts])
        return pd.DataFrame(table, index=[*self.terms, *self.marginals], columns=SUMMARY_COLUMNS)

    def __repr__(self) -> str:
        return f"Exact posterior\n{self.summary()}"

    def compute_coefficient_marginals(self) -> Mixture:
        """Compute the marginal posteriors of the coefficients of `terms`."""
        return self.compute_linear_marginals(np.eye(len(self.terms), self.coefficient_count))

    def compute_marginal(self, name: str) -> Marginal:
        """Compute the marginal posterior of the coefficient or scale parameter `name`."""
        if name in self.marginals:
            return self.marginals[name]
        if name not in self.terms:
            raise build_unknown_name_error("parameter", name, [*self.terms, *self.marginals])
        return self.compute_linear_marginals(
            np.eye(1, self.coefficient_count, self.terms.index(name))
        )

    def compute_linear_marginals(
        self, weights: FloatArray, shift: FloatArray | float = 0.0, noise: FloatArray | float = 0.0
    ) -> Mixture:
        """Compute the marginals of `weights`·β + `shift`, plus an error of variance `noise`·σ².

        `weights` has the shape (quantities, `coefficient_count`). `shift` and `noise` are scalars
        or have the shape (quantities,).
        """
        locations, variances = [], []
        for node in self.nodes:
            diagonal = node.conditional.diagonal
            loadings = weights @ diagonal.basis
            mean, variance = diagonal.compute_moments(node.sigma)
            location = weights @ diagonal.center + shift
            if node.conditional.conjugate:
                variance = variance * np.einsum("ij,ij->i", loadings, loadings)
                locations.append(np.broadcast_to(location, variance.shape))
            else:
                variance = variance @ np.square(loadings).T
                locations.append(location + mean @ loadings.T)
            variances.append(variance + noise * node.sigma[:, None] ** 2)
        component_weights = np.concatenate([node.weights for node in self.nodes])
        return Mixture(
            component_weights, np.vstack(locations), np.sqrt(np.vstack(variances)), self.df
        )

    def draw(self, rng: np.random.Generator, shape: tuple[int, int]) -> Draws:
        """Draw (chains, draws) independent samples: the scales, then the coefficients."""
        draw_count = math.prod(shape)
        phi = np.zeros(draw_count)
        if self.phi_quantiles is not None:
            phi = np.interp(rng.standard_normal(draw_count), NORMAL_SCORES, self.phi_quantiles)
        if math.isfinite(self.df) and self.phi is None:
            log_sigma = np.log(
                self.nodes[0].sigma / np.sqrt(rng.chisquare(self.df, draw_count) / self.df)
            )
        else:
            log_sigma, scores = np.zeros(draw_count), rng.standard_normal(draw_count)
            for node, rows, node_weights in self._iterate_node_weights(phi):
                log_sigma[rows] += node_weights * np.interp(
                    scores[rows], NORMAL_SCORES, node.log_sigma_quantiles
                )
        z = rng.standard_normal((draw_count, self.coefficient_count))
        coefficients = np.zeros_like(z)
        for node, rows, node_weights in self._iterate_node_weights(phi):
            node_coefficients = node.conditional.transform_standard_normal(
                z[rows], np.exp(log_sigma[rows])
            )
            coefficients[rows] += node_weights[:, None] * node_coefficients
        scales = {
            name: scale.evaluate(log_sigma, phi).reshape(shape)
            for name, scale in self.scales.items()
        }
        return Draws(coefficients.reshape(*shape, -1), scales)

    def recover_phi_and_sigma(self, draws: Draws) -> tuple[FloatArray, FloatArray]:
        """Recover φ and σ, each of shape (chains × draws,), from the scale parameters."""
        sigma = draws.scalar_parameters.get(
            "sigma", np.full(draws.shape, self.nodes[0].sigma[0])
        ).ravel()
        name = max(
            self.scales, key=lambda name: abs(self.scales[name].phi_coefficient), default=None
        )
        if self.phi is None or name is None:
            return np.zeros(len(sigma)), sigma
        scale, value = self.scales[name], draws.scalar_parameters[name].ravel()
        linear = np.log(value) if scale.is_log_scale else value
        return (linear - scale.sigma_exponent * np.log(sigma)) / scale.phi_coefficient, sigma

    def compute_squared_mahalanobis(self, draws: Draws) -> FloatArray:
        """Compute each draw's squared Mahalanobis distance given its scales.

        The result has the shape (chains, draws), and is chi-squared on `coefficient_count` degrees
        of freedom under this posterior.
        """
        coefficients = draws.coefficients.reshape(-1, self.coefficient_count)
        phi, sigma = self.recover_phi_and_sigma(draws)
        squared_distance = np.zeros(len(sigma))
        for node, rows, node_weights in self._iterate_node_weights(phi):
            squared_distance[rows] += node_weights * node.conditional.compute_squared_mahalanobis(
                coefficients[rows], sigma[rows]
            )
        return np.maximum(squared_distance, 0).reshape(draws.shape)

    def _iterate_node_weights(
        self, phi: FloatArray
    ) -> Iterator[tuple[QuadratureNode, IntArray | slice, FloatArray]]:
        """Yield each node, the indices of `phi` that it interpolates, and their weights."""
        if self.phi is None:
            yield self.nodes[0], slice(None), np.ones(len(phi))
        else:
            for index, rows, weights in iterate_interpolation_weights(self.phi, phi):
                yield self.nodes[index], rows, weights
