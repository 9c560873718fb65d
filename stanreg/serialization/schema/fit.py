"""The top level of the schema."""

from stanreg.design.model_data import ModelData
from stanreg.inference.fit_state import FitState, SamplingOptions
from stanreg.serialization.schema.data import (
    decode_rows,
    decode_sufficient_statistics,
    encode_rows,
    encode_sufficient_statistics,
)
from stanreg.serialization.schema.design import decode_design, encode_design
from stanreg.serialization.schema.entries import Document
from stanreg.serialization.schema.exact import decode_exact_posterior, encode_exact_posterior
from stanreg.serialization.schema.priors import (
    decode_errors,
    decode_priors,
    encode_errors,
    encode_priors,
)
from stanreg.serialization.schema.sampling import (
    decode_check,
    decode_draws,
    encode_check,
    encode_draws,
)


def encode_fit(state: FitState) -> Document:
    """Return the document of `state`. It shares its arrays with `state`."""
    model_data, options = state.model_data, state.options
    return {
        "versions": state.versions,
        "sampling": {
            "method": options.method,
            "chain_count": options.shape[0],
            "draw_count": options.shape[1],
            "seed": options.seed,
            "program": options.program,
            "requested_options": options.sampler,
            "effective_options": state.effective_sampler_options,
        },
        "stan_file": state.stan_file,
        "stan_data": state.stan_data,
        "design": encode_design(model_data.design),
        "sufficient_statistics": encode_sufficient_statistics(model_data.statistics),
        "rows": None if model_data.rows is None else encode_rows(model_data.rows),
        "priors": encode_priors(state.priors),
        "errors": encode_errors(state.priors.errors),
        "exact": None if state.exact is None else encode_exact_posterior(state.exact),
        "draws": encode_draws(state.draws, len(model_data.design.terms)),
        "check": None if state.check is None else encode_check(state.check),
    }


def decode_fit(document: Document) -> FitState:
    """Invert `encode_fit`."""
    sampling = document["sampling"]
    return FitState(
        versions=document["versions"],
        options=SamplingOptions(
            method=sampling["method"],
            shape=(sampling["chain_count"], sampling["draw_count"]),
            seed=sampling["seed"],
            program=sampling["program"],
            sampler=sampling["requested_options"],
        ),
        effective_sampler_options=sampling["effective_options"],
        stan_file=document["stan_file"],
        stan_data=document["stan_data"],
        model_data=ModelData(
            design=decode_design(document["design"]),
            statistics=decode_sufficient_statistics(document["sufficient_statistics"]),
            rows=document["rows"] and decode_rows(document["rows"]),
        ),
        priors=decode_priors(document["priors"], decode_errors(document["errors"])),
        exact=document["exact"] and decode_exact_posterior(document["exact"]),
        draws=decode_draws(document["draws"]),
        check=document["check"] and decode_check(document["check"]),
    )
