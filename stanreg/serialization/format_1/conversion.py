"""Mapping decoded format 1 to a format-2 document.

The strings that index the input are the class and field names of release 0.1.0, and of the
transform state of formulaic 1.2. They never change.
"""

from typing import Any

import numpy as np

from stanreg.serialization.schema.entries import Document, encode_entries
from stanreg.serialization.schema.index import encode_index

_ROLES = {"number": "numeric", "either": "inferred", "label": "categorical", "group": "grouping"}


def convert_fit(fit: Document) -> Document:
    """Return the format-2 document of a decoded format-1 file."""
    sample, settings, statistics = fit["sample"], fit["settings"], fit["sample"]["reduction"]
    return {
        "versions": fit["versions"],
        "sampling": {
            "method": settings["method"],
            "chain_count": settings["shape"][0],
            "draw_count": settings["shape"][1],
            "seed": settings["seed"],
            "program": settings["program"],
            "requested_options": settings["sampler"],
            "effective_options": None,
        },
        "stan_file": fit["stan_file"],
        "stan_data": fit["stan_data"],
        "design": _convert_design(sample["design"]),
        "sufficient_statistics": {
            "r_factor": statistics["factor"],
            "row_count": statistics["n"],
            "dropped_row_count": statistics["dropped"],
            "log_weight_sum": statistics["log_weights"],
            "outcome_hash": str(statistics["outcome"]),
        },
        "rows": sample["rows"] and _convert_rows(sample["rows"]),
        "priors": _convert_priors(fit["priors"]),
        "errors": _convert_errors(fit["priors"]["errors"]),
        "exact": fit["exact"] and _convert_exact_posterior(fit["exact"]),
        "draws": _convert_draws(fit["draws"]),
        "check": fit["check"] and _convert_check(fit["check"], fit["draws"]),
    }


def _convert_rows(rows: Document) -> Document:
    def convert_column(column: Any) -> Document:
        if isinstance(column, dict):
            return {"kind": "categorical", "codes": column["codes"], "levels": column["levels"]}
        return {"kind": "numeric", "values": column}

    return {
        "columns": encode_entries(rows["columns"], convert_column),
        "index": encode_index(rows["index"]),
    }


def _convert_design(design: Document) -> Document:
    return {
        "formula": design["formula"],
        "outcome": design["outcome"],
        "outcome_transforms": encode_entries(design["outcome_state"], _convert_transform),
        "mean": _convert_predictor(design["mean"]),
        "variance": design["variance"] and _convert_predictor(design["variance"]),
        "variance_formula": design["variance_formula"],
        "weights_column": design["weights"],
        "column_roles": encode_entries(design["roles"], lambda role: _ROLES[role]),
    }


def _convert_predictor(predictor: Document) -> Document:
    return {
        "encoder": _convert_encoder(predictor["coding"]),
        "offsets": predictor["offsets"],
        "offset_transforms": encode_entries(predictor["offset_state"], _convert_transform),
        "variable_sds": encode_entries(predictor["sizes"]),
        "smooths": [
            {
                "expression": smooth["source"],
                "by": smooth["by"],
                "levels": smooth["levels"],
                "knots": smooth["knots"],
                "basis_at_knots": smooth["values"],
                "transforms": encode_entries(smooth["state"], _convert_transform),
            }
            for smooth in predictor["smooths"]
        ],
        "grouping_factors": [
            {
                "variables": group["variables"],
                "levels": group["levels"],
                "encoders": [_convert_encoder(encoder) for encoder in group["codings"]],
                "first_correlated_indices": group["partners"],
                "second_moments": group["moments"],
                "has_row_level_effects": group["personal"],
                "is_related": group["related"],
                "relatedness_factor": group["root"],
            }
            for group in predictor["groups"]
        ],
    }


def _convert_encoder(encoder: Document) -> Document:
    return {
        "factors": [
            {
                "expression": factor["source"],
                "transforms": encode_entries(factor["state"], _convert_transform),
                "column_suffixes": factor["suffixes"],
                "levels": factor["levels"],
                "reference_index": factor["reference"],
                "contrast_matrix": factor["contrast"],
            }
            for factor in encoder["factors"]
        ],
        "terms": [
            {"expressions": term, "blocks": blocks}
            for term, blocks in zip(encoder["terms"], encoder["blocks"], strict=True)
        ],
    }


def _convert_transform(state: Document) -> Document:
    if "alpha" in state:
        return {
            "kind": "orthogonal_polynomial",
            "recurrence_centers": [value for _, value in sorted(state["alpha"].items())],
            "squared_norms": [value for _, value in sorted(state["norms2"].items())],
        }
    # The remaining kinds have the same keys in both formats.
    kinds = {"ddof": "standardization", "cyclic": "cubic_spline", "knots": "b_spline"}
    kinds["levels"] = "comparison"
    return {"kind": next((kinds[key] for key in kinds if key in state), "stateless"), **state}


def _convert_priors(priors: Document) -> Document:
    beta = priors["beta"]
    hyperprior = beta["mixing"] and {
        "kind": "power_exponential",
        "power": beta["mixing"]["power"],
        "shifted_power": beta["mixing"]["shifted_power"],
        "rate": beta["mixing"]["rate"],
        "description": beta["mixing"]["text"],
        "parameter_name": beta["mixing"]["name"],
    }
    return {
        "coefficients": {
            "kind": "gaussian",
            "precision_factor": beta["root"],
            "mean": beta["mean"],
            "is_scaled_by_sigma": beta["scaled"],
            "log_determinant": beta["log_volume"],
            "flat_directions": beta["flat"],
            "description": beta["text"],
            "g": beta["g"],
            "g_hyperprior": hyperprior,
            "g_prior_row_count": beta["rows_seen"],
        },
        "sigma": _convert_scale_prior(priors["sigma"]),
        "standard_deviations": encode_entries(priors["sds"], _convert_scale_prior),
    }


def _convert_scale_prior(prior: Document) -> Document:
    kinds = {"Known": "fixed", "InverseGamma": "inverse_gamma", "HalfT": "half_t"}
    return prior | {"kind": kinds[prior["class"]]}


def _convert_errors(errors: Document | None) -> Document:
    return {"kind": "normal"} if errors is None else {"kind": "student_t", "df": errors["df"]}


def _convert_exact_posterior(exact: Document) -> Document:
    nodes = exact["nodes"]
    conditionals = [node["conditional"] for node in nodes]
    diagonals = [conditional["diagonal"] for conditional in conditionals]
    rotations = [diagonal["rotation"] for diagonal in diagonals]
    return {
        "terms": exact["terms"],
        "df": exact["df"],
        "log_marginal_likelihood": exact["log_evidence"],
        "is_prior_proper": exact["proper"],
        "phi": exact["phi"],
        "phi_quantiles": exact["phi_quantiles"],
        "hyperparameters": encode_entries(exact["scales"], _convert_hyperparameter),
        "marginals": encode_entries(exact["marginals"], _convert_marginal),
        "nodes": {
            "sigma": [node["sigma"] for node in nodes],
            "weights": [node["weights"] for node in nodes],
            "log_sigma_quantiles": [node["log_sigma_quantiles"] for node in nodes],
            "observation_count": [conditional["count"] for conditional in conditionals],
            "log_constant": [conditional["log_constant"] for conditional in conditionals],
            "center": [diagonal["centre"] for diagonal in diagonals],
            "r_factor": [diagonal["factor"] for diagonal in diagonals],
            "has_rotation": [rotation is not None for rotation in rotations],
            "rotation": [rotation for rotation in rotations if rotation is not None],
            "data_singular_values": [diagonal["data_root"] for diagonal in diagonals],
            "prior_singular_values": [diagonal["prior_root"] for diagonal in diagonals],
            "rotated_residuals": [diagonal["effects"] for diagonal in diagonals],
            "residual_sum_of_squares": [diagonal["rss"] for diagonal in diagonals],
            "prior_sum_of_squares": [diagonal["prior_ss"] for diagonal in diagonals],
            "data_scale": [diagonal["unit"] for diagonal in diagonals],
        },
    }


def _convert_hyperparameter(scale: Document) -> Document:
    return {
        "log_sigma_coefficient": scale["on_sigma"],
        "phi_coefficient": scale["on_phi"],
        "is_log_scale": scale["logged"],
    }


def _convert_marginal(marginal: Document) -> Document:
    if marginal["class"] == "InverseChi":
        sum_of_squares = marginal["sum_squares"]
        return {"kind": "inverse_chi", "df": marginal["df"], "sum_of_squares": sum_of_squares}
    return {
        "kind": "tabulated",
        "quantiles": marginal["quantiles"],
        "is_log_scale": marginal["logged"],
        "mean": marginal["mean"],
        "sd": marginal["sd"],
    }


def _convert_draws(draws: Document) -> Document:
    return {
        "coefficients": [draws["coefficients"]],
        "scalar_parameters": encode_entries(draws["scales"]),
        "sample_stats": encode_entries(draws["stats"]),
        "group_effects": draws["effects"],
        "covariance_factors": encode_entries(draws.get("covariance_factors", {})),
        "variance": draws["variance"] and _convert_draws(draws["variance"]),
    }


def _convert_check(check: Document, draws: Document) -> Document:
    columns = check["table"]["columns"]
    max_z = None
    if check["z_limit"] is not None:
        max_z = float(np.abs([columns["z_location"], columns["z_spread"]]).max())
    return {
        "kind": "sampler",
        "parameters": check["table"]["index"].tolist(),
        "columns": encode_entries(columns),
        "divergence_count": check["divergences"],
        "z_limit": check["z_limit"],
        "failures": [
            {"code": "format_1_text", "details": {"text": text}} for text in check["problems"]
        ],
        "statistics": {
            "max_r_hat": float(columns["r_hat"].max()),
            "min_ess": float(np.min([columns["ess_bulk"], columns["ess_tail"]])),
            "max_z": max_z,
            "reports_divergences": "diverging" in draws["stats"],
        },
    }
