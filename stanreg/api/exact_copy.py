"""The copy of the exact posterior that `Fit.exact` returns."""

import copy
import warnings
from dataclasses import dataclass, fields

from stanreg.design.model_data import ModelData
from stanreg.design.outcome_scale import compute_outcome_scale, format_warning, is_transformed
from stanreg.exact.posterior import ExactPosterior
from stanreg.utils.exceptions import StanregWarning


@dataclass(frozen=True, repr=False, kw_only=True)
class ExactPosteriorCopy(ExactPosterior):
    """An exact posterior whose marginal likelihood is on the outcome's original scale.

    `log_jacobian` is summed over the rows. `scale_warning` is set if the Jacobian is unavailable.
    """

    log_jacobian: float
    scale_warning: str | None

    @property
    def log_marginal_likelihood(self) -> float | None:
        """The value of log p(y) on the outcome's original scale; None for an improper prior."""
        if not self.proper:
            return None
        if self.scale_warning:
            warnings.warn(self.scale_warning, StanregWarning, stacklevel=2)
        return self.log_evidence + self.log_jacobian


def copy_exact_posterior(exact: ExactPosterior, model_data: ModelData) -> ExactPosteriorCopy:
    """Deep-copy `exact`, and attach the log Jacobian of the outcome's transform."""
    log_jacobian, warning = 0.0, None
    if is_transformed(model_data.design):
        if model_data.rows is None:
            warning = format_warning(
                model_data.design, "needs the rows, which this fit does not hold"
            )
        else:
            scale = compute_outcome_scale(model_data.design, model_data.rows)
            log_jacobian, warning = float(scale.log_jacobian.sum()), scale.warning
    values = copy.deepcopy({field.name: getattr(exact, field.name) for field in fields(exact)})
    return ExactPosteriorCopy(**values, log_jacobian=log_jacobian, scale_warning=warning)
