"""The data entries that select a parameterization or a bug of programs/variants.stan."""

from pathlib import Path

import stanreg as sr

VARIANTS = Path(__file__).parent / "programs/variants.stan"
BETA_FORMS = ("centered", "non-centered", "QR", "badly conditioned")
SIGMA_FORMS = ("log sigma", "log precision", "softplus", "known", "half-t")
BUGS = (None, "Jacobian", "likelihood variance", "prior variance", "g + 1", "n for g", "half rate")


def select_variant(
    prior, sigma, beta_form="centered", sigma_form="log sigma", bug=None, constant_g=0
):
    """Return the arguments `prior`, `sigma` and `stan_data`. A half-t must be HalfT(3, 2)."""
    stan_data = {"known_sigma": 1.0}
    if isinstance(sigma, float):
        sigma_form, stan_data = "known", {"known_sigma": sigma, "nu0": 0, "s20": 0}
    elif isinstance(sigma, sr.HalfT):
        sigma_form, stan_data = "half-t", stan_data | {"nu0": 0, "s20": 0}
    stan_data |= {
        "beta_form": BETA_FORMS.index(beta_form) + 1,
        "sigma_form": SIGMA_FORMS.index(sigma_form) + 1,
        "is_g_prior": not isinstance(prior, sr.Normal),
        "constant_g": constant_g,
        "bug": BUGS.index(bug),
    }
    return {"prior": prior, "sigma": sigma, "stan_data": stan_data}
