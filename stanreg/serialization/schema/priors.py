"""The schema of priors and error distributions. Each is tagged by a `kind`."""

from stanreg.distributions.error_distribution import ErrorDistribution
from stanreg.distributions.error_registry import ERROR_DISTRIBUTIONS
from stanreg.distributions.gaussian_prior import GaussianPrior
from stanreg.distributions.resolved_priors import ResolvedPriors
from stanreg.distributions.scale_priors import (
    FixedValue,
    GHyperprior,
    HalfT,
    InverseGamma,
    SigmaPrior,
)
from stanreg.serialization.schema.entries import Document, decode_entries, encode_entries


def encode_priors(priors: ResolvedPriors) -> Document:
    """Return the document of `priors`, without the error distribution."""
    return {
        "coefficients": _encode_coefficient_prior(priors.beta),
        "sigma": _encode_scale_prior(priors.sigma),
        "standard_deviations": encode_entries(priors.sds, _encode_scale_prior),
    }


def decode_priors(document: Document, errors: ErrorDistribution) -> ResolvedPriors:
    """Invert `encode_priors`."""
    return ResolvedPriors(
        beta=_decode_coefficient_prior(document["coefficients"]),
        sigma=_decode_scale_prior(document["sigma"]),
        sds=decode_entries(document["standard_deviations"], _decode_scale_prior),
        errors=errors,
    )


def encode_errors(errors: ErrorDistribution) -> Document:
    """Return the document of an error distribution."""
    return {"kind": errors.saved_kind, **errors.encode_parameters()}


def decode_errors(document: Document) -> ErrorDistribution:
    """Invert `encode_errors`."""
    for errors in ERROR_DISTRIBUTIONS.values():
        if errors.saved_kind == document["kind"]:
            return errors.decode_parameters(document)
    raise ValueError(f"unknown kind of error distribution {document['kind']!r}")


def _encode_coefficient_prior(prior: GaussianPrior) -> Document:
    return {
        "kind": "gaussian",
        "precision_factor": prior.precision_factor,
        "mean": prior.mean,
        "is_scaled_by_sigma": prior.scales_with_sigma,
        "log_determinant": prior.log_volume,
        "flat_directions": prior.flat_terms,
        "description": prior.description,
        "g": prior.g,
        "g_hyperprior": None
        if prior.g_hyperprior is None
        else _encode_g_hyperprior(prior.g_hyperprior),
        "g_prior_row_count": prior.source_row_count,
    }


def _decode_coefficient_prior(document: Document) -> GaussianPrior:
    if document["kind"] != "gaussian":
        raise ValueError(f"unknown kind of coefficient prior {document['kind']!r}")
    return GaussianPrior(
        precision_factor=document["precision_factor"],
        mean=document["mean"],
        scales_with_sigma=document["is_scaled_by_sigma"],
        log_volume=document["log_determinant"],
        flat_terms=tuple(document["flat_directions"]),
        description=document["description"],
        g=document["g"],
        g_hyperprior=document["g_hyperprior"] and _decode_g_hyperprior(document["g_hyperprior"]),
        source_row_count=document["g_prior_row_count"],
    )


def _encode_g_hyperprior(prior: GHyperprior) -> Document:
    return {
        "kind": "power_exponential",
        "power": prior.power,
        "shifted_power": prior.shifted_power,
        "rate": prior.rate,
        "description": prior.description,
        "parameter_name": prior.name,
    }


def _decode_g_hyperprior(document: Document) -> GHyperprior:
    if document["kind"] != "power_exponential":
        raise ValueError(f"unknown kind of prior on g {document['kind']!r}")
    return GHyperprior(
        power=document["power"],
        shifted_power=document["shifted_power"],
        rate=document["rate"],
        description=document["description"],
        name=document["parameter_name"],
    )


def _encode_scale_prior(prior: SigmaPrior) -> Document:
    match prior:
        case FixedValue():
            return {"kind": "fixed", "value": prior.value}
        case InverseGamma():
            return {"kind": "inverse_gamma", "df": prior.df, "variance": prior.variance}
        case HalfT():
            return {"kind": "half_t", "df": prior.df, "scale": prior.scale}


def _decode_scale_prior(document: Document) -> SigmaPrior:
    match document["kind"]:
        case "fixed":
            return FixedValue(value=document["value"])
        case "inverse_gamma":
            return InverseGamma(df=document["df"], variance=document["variance"])
        case "half_t":
            return HalfT(df=document["df"], scale=document["scale"])
    raise ValueError(f"unknown kind of scale prior {document['kind']!r}")
