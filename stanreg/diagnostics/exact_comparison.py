"""Comparing draws with the exact posterior.

Each parameter's draws go through its exact CDF and on to normal scores, which needs no finite
moments. Correct draws give scores of mean 0 and mean square 1, to within Monte Carlo error.
"""

import numpy as np
from scipy.special import chdtr, ndtr, ndtri

from stanreg.distributions.draws import Draws
from stanreg.distributions.marginals import Marginal
from stanreg.exact.posterior import ExactPosterior
from stanreg.utils.arrays import FloatArray

TESTS_PER_ROW = 2
_KNOT_COUNT = 65


def compute_normal_scores(draws: Draws, values: FloatArray, exact: ExactPosterior) -> FloatArray:
    """Score each parameter and, if `draws` has all the coefficients, their joint distance."""
    coefficients = exact.compute_linear_marginals(
        np.eye(draws.coefficients.shape[-1], exact.coefficient_count)
    )
    marginals: list[Marginal] = [coefficients[k] for k in range(len(exact.terms))]
    marginals += [exact.marginals[name] for name in draws.scalar_parameters]
    marginals += [coefficients[k] for k in range(len(exact.terms), draws.coefficients.shape[-1])]
    scores = [
        _interpolate_scores(marginal, row) for marginal, row in zip(marginals, values, strict=True)
    ]
    if draws.coefficients.shape[-1] == exact.coefficient_count:
        with np.errstate(all="ignore"):
            probability = np.nan_to_num(
                chdtr(exact.coefficient_count, exact.compute_squared_mahalanobis(draws)), nan=1.0
            )
        scores.append(ndtri(np.clip(probability, 1e-15, 1 - 1e-15)))
    return np.array(scores)


def _interpolate_scores(marginal: Marginal, values: FloatArray) -> FloatArray:
    """Compute the normal scores at a few of `values`, and interpolate the rest."""
    sorted_values = np.sort(values, axis=None)
    max_score = -ndtri(0.5 / len(sorted_values))
    ranks = (ndtr(np.linspace(-max_score, max_score, _KNOT_COUNT)) * len(sorted_values)).astype(int)
    knots = np.unique(sorted_values[ranks])
    with np.errstate(all="ignore"):
        return np.interp(values, knots, marginal.compute_normal_scores(knots))


def compare_normal_scores(
    scores: FloatArray, ess: FloatArray, square_ess: FloatArray
) -> dict[str, FloatArray]:
    """Compare the scores with N(0, 1). Each ESS is capped at the draw count, to limit noise."""
    size = scores[0].size
    shift, mean_square = scores.mean(axis=(1, 2)), np.square(scores).mean(axis=(1, 2))
    # The cube root of a chi-squared mean is close to normal (Wilson and Hilferty).
    variance = 2 / (9 * np.minimum(square_ess, size))
    return {
        "shift": shift,
        "z_location": shift * np.sqrt(np.minimum(ess, size)),
        "spread": scores.std(axis=(1, 2)),
        "z_spread": (np.cbrt(mean_square) - 1 + variance) / np.sqrt(variance),
    }
