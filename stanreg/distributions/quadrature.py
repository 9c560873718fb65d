"""One-dimensional quadrature on a uniform grid with adaptive range and spacing.

For a smooth density that decays at both ends, the trapezoid rule converges geometrically: halving
the spacing at least squares the error.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import ndtr

from stanreg.utils.arrays import FloatArray, IntArray
from stanreg.utils.exceptions import StanregError

LOG_DENSITY_RANGE = 40.0  # the grid ends where the log density is this far below its maximum
NORMAL_SCORES = np.linspace(-6.5, 6.5, 1041)  # the normal scores at which quantiles are tabulated
_TOLERANCE = 1e-4  # on the difference between the rules on the odd and the even nodes
_MAX_EXTENT = 300.0
_MAX_NODES = 50_000
_MAX_LOG_DENSITY_MAGNITUDE = 1e13  # below minus this, rounding error dominates a log density


@dataclass(frozen=True)
class QuadratureGrid:
    """An unnormalized `log_density` at uniformly spaced `nodes`, both of shape (nodes,)."""

    nodes: FloatArray
    log_density: FloatArray

    @property
    def weights(self) -> FloatArray:
        """The quadrature weights, normalized to sum to 1."""
        densities = np.exp(self.log_density - self.log_density.max())
        return densities / densities.sum()

    @property
    def log_integral(self) -> float:
        """The log of the density's integral."""
        spacing = self.nodes[1] - self.nodes[0]
        return float(self.log_density.max() + np.log(spacing / self.weights.max()))

    def refine(self, factor: int) -> QuadratureGrid:
        """Divide the spacing by `factor`, interpolating the log density with a cubic spline."""
        nodes = np.linspace(self.nodes[0], self.nodes[-1], factor * (len(self.nodes) - 1) + 1)
        floored = np.maximum(self.log_density, self.log_density.max() - 4 * LOG_DENSITY_RANGE)
        return QuadratureGrid(nodes, CubicSpline(self.nodes, floored)(nodes))

    def compute_quantiles(self) -> FloatArray:
        """Compute the quantiles at `NORMAL_SCORES`."""
        fine_grid = self.refine(max(4, 4096 // len(self.nodes)))
        weights = fine_grid.weights
        return interpolate_quantiles(fine_grid.nodes, np.cumsum(weights) - weights / 2)


def interpolate_quantiles(values: FloatArray, cdf: FloatArray) -> FloatArray:
    """Invert the `cdf` of `values` at the probabilities of `NORMAL_SCORES`."""
    return np.interp(ndtr(NORMAL_SCORES), cdf, values)


def integrate_log_density(
    log_density: Callable[[FloatArray], FloatArray], nodes: FloatArray
) -> QuadratureGrid:
    """Extend, trim and bisect the uniform grid `nodes` until the integral converges."""

    def evaluate_log_density(points: FloatArray) -> FloatArray:
        with np.errstate(all="ignore"):
            return np.nan_to_num(log_density(points), nan=-1e300, neginf=-1e300)

    values, initial_center = evaluate_log_density(nodes), nodes.mean()
    while len(nodes) < _MAX_NODES and nodes[1] > nodes[0]:
        support = np.flatnonzero(values >= values.max() - LOG_DENSITY_RANGE)
        steps = (nodes[1] - nodes[0]) * np.arange(1, 2 + len(nodes) // 4)
        if support[0] == 0 and nodes[0] > initial_center - _MAX_EXTENT:
            new_nodes = nodes[0] - steps
        elif support[-1] == len(nodes) - 1 and nodes[-1] < initial_center + _MAX_EXTENT:
            new_nodes = nodes[-1] + steps
        elif values.max() < -_MAX_LOG_DENSITY_MAGNITUDE:
            raise StanregError(
                "sigma, or its prior, is far smaller than the data allow. Check its units."
            )
        else:
            trimmed = slice(max(support[0] - 1, 0), support[-1] + 2)
            nodes, values = nodes[trimmed], values[trimmed]
            weights = QuadratureGrid(nodes, values).weights
            if max(weights[0], weights[-1]) > 1e-6:
                break
            if len(nodes) > 24 and abs(weights[::2].sum() - weights[1::2].sum()) < _TOLERANCE:
                return QuadratureGrid(nodes, values)
            new_nodes = (nodes[:-1] + nodes[1:]) / 2
        order = np.argsort(merged := np.concatenate([nodes, new_nodes]))
        nodes = merged[order]
        values = np.concatenate([values, evaluate_log_density(new_nodes)])[order]
    raise StanregError(
        "The posterior of a scale parameter is improper, or nearly so. Give sigma as a number, or "
        "a proper prior such as InverseGamma(df=2, variance=1)."
    )


def iterate_interpolation_weights(
    nodes: FloatArray, points: FloatArray
) -> Iterator[tuple[int, IntArray, FloatArray]]:
    """Yield the weights for cubic interpolation from uniform `nodes` to `points`.

    Each item is a node index, the indices of the points that use it, and its weight for each.
    """
    position = np.clip((points - nodes[0]) / (nodes[1] - nodes[0]), 0, len(nodes) - 1)
    first_nodes = np.clip(position.astype(int) - 1, 0, len(nodes) - 4)
    t = position - first_nodes
    weights = np.array(
        [np.prod([(t - j) / (k - j) for j in range(4) if j != k], axis=0) for k in range(4)]
    )
    for node in range(first_nodes.min(), first_nodes.max() + 4):
        point_indices = np.flatnonzero((first_nodes <= node) & (node < first_nodes + 4))
        if len(point_indices):
            yield node, point_indices, weights[node - first_nodes[point_indices], point_indices]
