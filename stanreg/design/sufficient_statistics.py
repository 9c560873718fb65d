"""The sufficient statistics of a fixed-effects model, stored as one R factor."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack, solve_triangular

from stanreg.design.usable_rows import DroppedRows, merge_dropped_rows
from stanreg.linalg.qr import (
    COLLINEARITY_TOLERANCE,
    compute_column_norms,
    compute_r_factor,
)
from stanreg.utils.arrays import FloatArray

EXACT_FIT_TOLERANCE = 5e-15


@dataclass(frozen=True)
class SufficientStatistics:
    """The R factor of the weighted columns [X, y − offset, 1], with totals over the rows.

    `augmented_r_factor` has shape (p + 2, p + 2). The column of ones shows whether X spans the
    constant. `log_weights` is the sum of the log weights. `outcome_hash` does not depend on the
    order of the outcomes, and is used to test whether two fits have the same rows. It is None
    after `include_data=False`, because a guessed value could be confirmed against it.
    """

    augmented_r_factor: FloatArray
    n: int
    dropped: DroppedRows
    log_weights: float
    outcome_hash: int | None

    @property
    def dropped_count(self) -> int:
        """The number of dropped rows."""
        return self.dropped.count

    @property
    def p(self) -> int:
        """The number of columns of X."""
        return len(self.augmented_r_factor) - 2

    @property
    def r_factor(self) -> FloatArray:
        """The R factor of X, of shape (p, p)."""
        return self.augmented_r_factor[: self.p, : self.p]

    @property
    def rows(self) -> FloatArray:
        """The p + 1 rows [X y] with the same sums of squares and products as the data."""
        return self.augmented_r_factor[:-1, :-1]

    @property
    def rss(self) -> float:
        """The residual sum of squares, for a design of full rank."""
        return float(self.augmented_r_factor[-2, -2] ** 2)

    @cached_property
    def estimate(self) -> FloatArray:
        """The least-squares coefficients, for a design of full rank."""
        return solve_triangular(
            self.r_factor, self.augmented_r_factor[: self.p, -2], check_finite=False
        )

    @property
    def constant_direction(self) -> FloatArray | None:
        """The column of ones in the coordinates Rβ, if it lies in the span of X."""
        ones = self.augmented_r_factor[:, -1]
        is_in_span = np.hypot(*ones[-2:]) < 1e-9 * np.linalg.norm(ones)
        return ones[: self.p] if is_in_span else None

    @property
    def intercept_index(self) -> int | None:
        """The index of the first column of X that is all ones."""
        ones = self.augmented_r_factor[:, -1:]
        is_ones = compute_column_norms(
            self.augmented_r_factor[:, : self.p] - ones
        ) < 1e-12 * np.linalg.norm(ones)
        return int(is_ones.argmax()) if is_ones.any() else None

    @property
    def has_constant_outcome(self) -> bool:
        """Whether y − offset is constant, to within rounding error."""
        r_factor = compute_r_factor(np.asfortranarray(self.augmented_r_factor[:, [-1, -2]]))
        return bool(r_factor[1, 1] <= EXACT_FIT_TOLERANCE * abs(r_factor[0, 1]))

    @cached_property
    def fingerprint(self) -> int:
        """A hash of the data, for seeding random streams.

        It covers the outcome, each column's norm, and each column's cosine with y and with the
        constant. These are quantized to 1e-6, so row order and partitioning do not change it.
        """
        norms = compute_column_norms(self.augmented_r_factor)
        norms[norms == 0] = 1.0
        unit_columns = self.augmented_r_factor / norms
        statistics = np.vstack([np.log(norms), unit_columns[:, -2:].T @ unit_columns])
        # An irrational offset keeps simple fractions away from the quantization boundaries.
        quantized = np.floor(statistics * 1e6 + 1 / np.pi).astype("<i8")
        digest = hashlib.sha256(f"{self.n} {self.outcome_hash} ".encode() + quantized.tobytes())
        return int.from_bytes(digest.digest()[:16])

    def create_generator(self, seed: int, *stream_keys: int) -> np.random.Generator:
        """Create a generator that is independent of those for other data or `stream_keys`."""
        return np.random.default_rng([self.fingerprint, seed, *stream_keys])

    def compute_rss_and_df(self) -> tuple[float, int]:
        """Return the residual sum of squares and degrees of freedom, at any rank.

        A residual no larger than rounding error counts as zero.
        """
        norms = compute_column_norms(self.rows)
        unit_columns = self.r_factor / np.where(norms[:-1] > 0, norms[:-1], 1.0)
        if self.p == 0 or lapack.dtrcon(unit_columns)[0] > 1e3 * COLLINEARITY_TOLERANCE:
            rank, coefficients, unexplained_norm = self.p, self.estimate * norms[:-1], 0.0
        else:
            target = self.augmented_r_factor[: self.p, -2]
            coefficients, _, numerical_rank, _ = np.linalg.lstsq(
                unit_columns, target, rcond=COLLINEARITY_TOLERANCE
            )
            rank = int(numerical_rank)
            unexplained_norm = float(np.linalg.norm(target - unit_columns @ coefficients))
        residual_norm = np.hypot(self.augmented_r_factor[-2, -2], unexplained_norm)
        is_exact_fit = rank >= self.n or residual_norm <= EXACT_FIT_TOLERANCE * (
            norms[-1] + np.linalg.norm(coefficients)
        )
        return 0.0 if is_exact_fit else float(residual_norm**2), self.n - rank


def merge_statistics(parts: list[SufficientStatistics]) -> SufficientStatistics:
    """Return the sufficient statistics of the concatenated rows of `parts`."""
    factors = [part.augmented_r_factor for part in parts if part.n] or [parts[0].augmented_r_factor]
    hashes = [part.outcome_hash for part in parts if part.outcome_hash is not None]
    return SufficientStatistics(
        compute_r_factor(np.vstack(factors)) if len(factors) > 1 else factors[0],
        sum(part.n for part in parts),
        merge_dropped_rows([part.dropped for part in parts]),
        sum(part.log_weights for part in parts),
        sum(hashes) % 2**64 if len(hashes) == len(parts) else None,
    )
