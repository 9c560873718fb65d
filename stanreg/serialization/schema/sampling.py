"""The schema of the draws and of their check."""

import numpy as np
import pandas as pd

from stanreg.diagnostics.result import Check
from stanreg.distributions.draws import Draws
from stanreg.serialization.schema.entries import Document, decode_entries, encode_entries
from stanreg.utils.failure import Failure


def encode_draws(draws: Draws, term_count: int | None = None) -> Document:
    """Return the document of `draws`.

    The coefficients are split after `term_count`, into the views that the posterior group holds
    as `beta` and `smooth`, so that the file stores them once.
    """
    coefficients = [draws.coefficients]
    if term_count is not None and term_count < draws.coefficients.shape[-1]:
        coefficients = [draws.coefficients[..., :term_count], draws.coefficients[..., term_count:]]
    document = {
        "coefficients": coefficients,
        "scalar_parameters": encode_entries(draws.scalar_parameters),
        "sample_stats": encode_entries(draws.sample_stats),
        "group_effects": draws.effects,
        "covariance_factors": encode_entries(draws.covariance_factors),
        "variance": None if draws.variance is None else encode_draws(draws.variance),
    }
    if draws.program_variables:
        document["program_variables"] = encode_entries(draws.program_variables)
    return document


def decode_draws(document: Document) -> Draws:
    """Invert `encode_draws`."""
    parts = document["coefficients"]
    return Draws(
        coefficients=parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1),
        scalar_parameters=decode_entries(document["scalar_parameters"]),
        sample_stats=decode_entries(document["sample_stats"]),
        effects=tuple(document["group_effects"]),
        covariance_factors=decode_entries(document["covariance_factors"]),
        variance=document["variance"] and decode_draws(document["variance"]),
        program_variables=decode_entries(document.get("program_variables", [])),
    )


def encode_check(check: Check) -> Document:
    """Return the document of `check`."""
    return {
        "kind": check.kind,
        "parameters": check.table.index.tolist(),
        "columns": encode_entries({name: check.table[name].to_numpy() for name in check.table}),
        "divergence_count": check.divergences,
        "z_limit": check.z_limit,
        "failures": [
            {"code": failure.code, "details": failure.details} for failure in check.failures
        ],
        "statistics": check.statistics,
    }


def decode_check(document: Document) -> Check:
    """Invert `encode_check`."""
    return Check(
        kind=document["kind"],
        table=pd.DataFrame(decode_entries(document["columns"]), index=document["parameters"]),
        divergences=document["divergence_count"],
        z_limit=document["z_limit"],
        failures=tuple(
            Failure(code=failure["code"], details=failure["details"])
            for failure in document["failures"]
        ),
        statistics=document["statistics"],
    )
