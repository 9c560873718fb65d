"""Priors on scales, as the data of the shipped Stan programs."""

from stanreg.distributions.scale_priors import HalfT, InverseGamma, SigmaPrior

MAX_HALF_T_DF = 1e15  # replaces the infinite df of a half-normal
_FLAT_PRIOR = InverseGamma(-1, 0)


def encode_half_t(prior: SigmaPrior, unit: float) -> tuple[float, float]:
    """Return a half-t's df and inverse scale. For another prior, they give a constant factor."""
    if isinstance(prior, HalfT):
        return min(prior.df, MAX_HALF_T_DF), unit / prior.scale
    return 1.0, 0.0


def encode_sigma_prior(prior: SigmaPrior, unit: float) -> dict[str, float]:
    """Encode the prior of σ/`unit` as an inverse-gamma factor times a half-t one."""
    inverse_gamma = prior if isinstance(prior, InverseGamma) else _FLAT_PRIOR
    df, inverse_scale = encode_half_t(prior, unit)
    return {
        "sigma_df": inverse_gamma.df,
        "sigma_sum_squares": inverse_gamma.sum_squares / unit**2,
        "sigma_half_t_df": df,
        "sigma_half_t_inverse_scale": inverse_scale,
    }
