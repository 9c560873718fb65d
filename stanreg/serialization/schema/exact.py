"""The schema of an exact posterior."""

from stanreg.distributions.marginals import InverseChi, Tabulated
from stanreg.exact.conditional import ConditionalPosterior, SimultaneousDiagonalization
from stanreg.exact.posterior import ExactPosterior, QuadratureNode, ScaleTransform
from stanreg.serialization.references import ArrayList
from stanreg.serialization.schema.entries import Document, decode_entries, encode_entries


def encode_exact_posterior(exact: ExactPosterior) -> Document:
    """Return the document of `exact`."""
    return {
        "terms": exact.terms,
        "df": exact.df,
        "log_marginal_likelihood": exact.log_evidence,
        "is_prior_proper": exact.proper,
        "phi": exact.phi,
        "phi_quantiles": exact.phi_quantiles,
        "hyperparameters": encode_entries(exact.scales, _encode_hyperparameter),
        "marginals": encode_entries(exact.marginals, _encode_marginal),
        "nodes": _encode_nodes(exact.nodes),
    }


def decode_exact_posterior(document: Document) -> ExactPosterior:
    """Invert `encode_exact_posterior`."""
    return ExactPosterior(
        terms=tuple(document["terms"]),
        df=document["df"],
        log_evidence=document["log_marginal_likelihood"],
        proper=document["is_prior_proper"],
        phi=document["phi"],
        phi_quantiles=document["phi_quantiles"],
        scales=decode_entries(document["hyperparameters"], _decode_hyperparameter),
        marginals=decode_entries(document["marginals"], _decode_marginal),
        nodes=_decode_nodes(document["nodes"]),
    )


def _encode_nodes(nodes: tuple[QuadratureNode, ...]) -> Document:
    """Encode by field, so that the number of variables does not grow with the number of nodes."""
    conditionals = [node.conditional for node in nodes]
    diagonals = [conditional.diagonal for conditional in conditionals]
    rotations = [diagonal.rotation for diagonal in diagonals]
    return {
        "sigma": ArrayList(node.sigma for node in nodes),
        "weights": ArrayList(node.weights for node in nodes),
        "log_sigma_quantiles": ArrayList(node.log_sigma_quantiles for node in nodes),
        "observation_count": [conditional.count for conditional in conditionals],
        "log_constant": [conditional.log_constant for conditional in conditionals],
        "center": ArrayList(diagonal.center for diagonal in diagonals),
        "r_factor": ArrayList(diagonal.factor for diagonal in diagonals),
        "has_rotation": [rotation is not None for rotation in rotations],
        "rotation": ArrayList(rotation for rotation in rotations if rotation is not None),
        "data_singular_values": ArrayList(diagonal.data_root for diagonal in diagonals),
        "prior_singular_values": ArrayList(diagonal.prior_root for diagonal in diagonals),
        "rotated_residuals": ArrayList(diagonal.effects for diagonal in diagonals),
        "residual_sum_of_squares": [diagonal.rss for diagonal in diagonals],
        "prior_sum_of_squares": [diagonal.prior_ss for diagonal in diagonals],
        "data_scale": [diagonal.unit for diagonal in diagonals],
    }


def _decode_nodes(document: Document) -> tuple[QuadratureNode, ...]:
    rotations = iter(document["rotation"])
    nodes = []
    for index, has_rotation in enumerate(document["has_rotation"]):
        diagonal = SimultaneousDiagonalization(
            center=document["center"][index],
            factor=document["r_factor"][index],
            rotation=next(rotations) if has_rotation else None,
            data_root=document["data_singular_values"][index],
            prior_root=document["prior_singular_values"][index],
            effects=document["rotated_residuals"][index],
            rss=document["residual_sum_of_squares"][index],
            prior_ss=document["prior_sum_of_squares"][index],
            unit=document["data_scale"][index],
        )
        conditional = ConditionalPosterior(
            diagonal=diagonal,
            count=document["observation_count"][index],
            log_constant=document["log_constant"][index],
        )
        nodes.append(
            QuadratureNode(
                conditional=conditional,
                sigma=document["sigma"][index],
                weights=document["weights"][index],
                log_sigma_quantiles=document["log_sigma_quantiles"][index],
            )
        )
    return tuple(nodes)


def _encode_hyperparameter(parameter: ScaleTransform) -> Document:
    return {
        "log_sigma_coefficient": parameter.sigma_exponent,
        "phi_coefficient": parameter.phi_coefficient,
        "is_log_scale": parameter.is_log_scale,
    }


def _decode_hyperparameter(document: Document) -> ScaleTransform:
    return ScaleTransform(
        sigma_exponent=document["log_sigma_coefficient"],
        phi_coefficient=document["phi_coefficient"],
        is_log_scale=document["is_log_scale"],
    )


def _encode_marginal(marginal: InverseChi | Tabulated) -> Document:
    if isinstance(marginal, InverseChi):
        return {"kind": "inverse_chi", "df": marginal.df, "sum_of_squares": marginal.sum_squares}
    return {
        "kind": "tabulated",
        "quantiles": marginal.quantiles,
        "is_log_scale": marginal.is_log_scale,
        "mean": marginal.mean,
        "sd": marginal.sd,
    }


def _decode_marginal(document: Document) -> InverseChi | Tabulated:
    match document["kind"]:
        case "inverse_chi":
            return InverseChi(df=document["df"], sum_squares=document["sum_of_squares"])
        case "tabulated":
            return Tabulated(
                quantiles=document["quantiles"],
                is_log_scale=document["is_log_scale"],
                mean=document["mean"],
                sd=document["sd"],
            )
    raise ValueError(f"unknown kind of marginal {document['kind']!r}")
