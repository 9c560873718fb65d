"""The model for log σ: centered columns, so that σ is the geometric mean of the rows' SDs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from stanreg.data import cells
from stanreg.data.table import Table
from stanreg.distributions.draws import VARIANCE_PREFIX, Draws
from stanreg.distributions.gaussian_prior import GaussianPrior
from stanreg.distributions.resolved_priors import LOG_SIGMA_SD
from stanreg.distributions.scale_priors import FixedValue
from stanreg.exact.posterior import ScaleTransform
from stanreg.linalg.qr import compute_r_factor, require_full_rank
from stanreg.models.mixed.effect_blocks import EffectBlock
from stanreg.models.mixed.marginalized_model import MarginalizedLinearModel
from stanreg.models.mixed.rows import build_ungrouped_rows
from stanreg.models.mixed.structure import EffectStructure
from stanreg.utils.arrays import FloatArray

MAX_NAMED_CELLS = 200


@dataclass(frozen=True)
class VarianceModel:
    """The linear predictor of log σ on the rows of `table`.

    Its parameters γ are the effects, and then the coefficients of all terms but the intercept. The
    terms are made orthonormal, so that their prior depends on neither units nor coding.
    """

    structure: EffectStructure
    table: Table

    @cached_property
    def _matrix(self) -> FloatArray:
        return self.structure.build_matrix(self.table)

    @property
    def _terms(self) -> tuple[str, ...]:
        return self.structure.predictor.encoder.names

    @cached_property
    def transform(self) -> FloatArray:
        """The matrix that maps γ to the coefficients of the predictor's own columns."""
        matrix, p = self._matrix, len(self._terms)
        r_factor = compute_r_factor(matrix[:, :p] / np.sqrt(len(matrix)))
        require_full_rank(r_factor, self._terms, "Remove one of them from the variance formula.")
        effect_count = matrix.shape[1] - p
        transform = np.zeros((p + effect_count, p - 1 + effect_count))
        transform[p:, :effect_count] = np.eye(effect_count)
        transform[1:p, effect_count:] = solve_triangular(r_factor, np.eye(p))[1:, 1:]
        transform[0] = -matrix.mean(axis=0) @ transform
        return transform

    def build_design(self) -> FloatArray:
        """Build the (row, γ) design matrix."""
        # einsum keeps equal rows bitwise equal, which a BLAS product does not guarantee.
        return np.einsum("ij,jk->ik", np.ascontiguousarray(self._matrix), self.transform)

    @property
    def effects(self) -> tuple[EffectBlock, ...]:
        """The blocks of γ. The terms' coefficients form a last block with a fixed SD."""
        effects, slope_count = self.structure.effects, len(self._terms) - 1
        if not slope_count:
            return effects
        return (*effects, EffectBlock("", FixedValue(LOG_SIGMA_SD), slope_count, len(effects)))

    def build_prior_model(self) -> MarginalizedLinearModel:
        """Build a model that holds the priors of γ. Linearization fills in its rows."""
        empty = np.zeros((0, 0))
        rows = build_ungrouped_rows(empty, empty, np.zeros(0))
        return MarginalizedLinearModel(
            rows,
            GaussianPrior(empty, np.zeros(0), True, 0.0, (), ""),
            FixedValue(1.0),
            self.effects,
        )

    @cached_property
    def reported_quantities(self) -> dict[str, tuple[float, FloatArray]]:
        """The quantities in the summary, each as (a, b) in a·log σ + b·γ.

        If the formula has only factors, these are the logs of each cell's σ, with a = 1. Otherwise
        they are the terms' coefficients, with a = 0.
        """
        predictor = self.structure.predictor
        is_discrete = all(map(predictor.get_levels, predictor.variables))
        if is_discrete and not (predictor.smooths or predictor.groups):
            labels = [
                cells.convert_to_labels(self.table.columns[name]) for name in predictor.variables
            ]
            first_rows = np.unique([part.codes for part in labels], axis=1, return_index=True)[1]
            if len(first_rows) <= MAX_NAMED_CELLS:
                names = (", ".join(str(part[row]) for part in labels) for row in first_rows)
                weights = self._matrix[first_rows] @ self.transform
                return {
                    f"sigma[{name}]": (1.0, row) for name, row in zip(names, weights, strict=True)
                }
        slopes = zip(self._terms[1:], self.transform[1 : len(self._terms)], strict=True)
        return {f"log_sigma[{term}]": (0.0, row) for term, row in slopes}

    def build_scale_transforms(self) -> dict[str, ScaleTransform]:
        """Express `reported_quantities` as transforms of a scalar γ."""
        return {
            name: ScaleTransform(a, float(b[0]), is_log_scale=bool(a))
            for name, (a, b) in self.reported_quantities.items()
        }

    def label_reported(self, sigma: FloatArray, gamma: FloatArray) -> dict[str, FloatArray]:
        """Evaluate `reported_quantities` at (chain, draw) `sigma` and (chain, draw, γ) `gamma`."""
        return {
            name: sigma * np.exp(gamma @ b) if a else gamma @ b
            for name, (a, b) in self.reported_quantities.items()
        }

    def recover_slopes(
        self, sigma: FloatArray, scalars: dict[str, FloatArray]
    ) -> tuple[FloatArray, list[str]]:
        """Invert `label_reported`, for the (term, draw) coefficients of all terms but the first.

        Also returns the quantities that no coefficients reproduce, since cells can outnumber them.
        """
        quantities, slope_count = self.reported_quantities, len(self._terms) - 1
        values = np.reshape([scalars[name] for name in quantities], (len(quantities), len(sigma)))
        if not any(a for a, _ in quantities.values()):
            return values, []
        values = np.log(values / sigma)
        weights = np.array([b for _, b in quantities.values()])
        gamma = np.linalg.pinv(weights) @ values
        errors = np.abs(weights @ gamma - values).max(axis=1)
        names = [name for name, error in zip(quantities, errors, strict=True) if error > 1e-4]
        return self.transform[1 : 1 + slope_count] @ gamma, names

    def build_draws(self, sigma: FloatArray, gamma: FloatArray) -> Draws:
        """Convert draws of σ and γ to the predictor's coefficients and group effects."""
        values = gamma @ self.transform.T
        values[..., 0] += np.log(sigma)
        coefficients, effects = self.structure.split_coefficients(values, None)
        return Draws(coefficients, {}, effects=self.structure.uncenter(effects))

    def label_latent(self, gamma: FloatArray) -> dict[str, FloatArray]:
        """Name the draws of the smooths' coefficients and of the group effects."""
        coefficients, effects = self.structure.split_coefficients(gamma @ self.transform.T, None)
        smooths = np.moveaxis(coefficients[..., len(self._terms) :], -1, 0)
        latent = {f"{VARIANCE_PREFIX}smooth[{k + 1}]": values for k, values in enumerate(smooths)}
        return latent | self.structure.label_effects(effects)
