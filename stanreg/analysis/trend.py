"""The linear trend in a flexible fit: a Bayesian sandwich (Szpiro, Rice and Lumley, 2010)."""

from dataclasses import replace

import numpy as np
import pandas as pd

from stanreg.analysis.derived_quantities import DerivedQuantities, wrap_draws
from stanreg.analysis.projection import project_onto_design
from stanreg.design.design import fit_design
from stanreg.design.model_data import ModelData
from stanreg.formula.parsed_formula import parse_formula
from stanreg.inference.fit_state import FitState
from stanreg.utils import validation
from stanreg.utils.exceptions import StanregError, build_unknown_name_error


def build_trend(
    state: FitState, formula: str, covariates: str, rng: np.random.Generator
) -> DerivedQuantities:
    """Project each draw of the population mean onto `formula`. `rng` weights the rows."""
    has_random_covariates = (
        validation.validate_choice("covariates", covariates, ("random", "fixed")) == "random"
    )
    rows, fitted_design = state.model_data.require_rows("A trend"), state.design
    if isinstance(formula, str) and formula.lstrip().startswith("~"):
        formula = f"{fitted_design.outcome} {formula}"
    parsed_formula = parse_formula(formula, fitted_design.mean.variables)
    if parsed_formula.outcome != fitted_design.outcome or not parsed_formula.has_only_fixed_effects:
        raise StanregError(
            f"A trend's formula has the fit's outcome, {fitted_design.outcome_label}, "
            "and only fixed-effect terms."
        )
    for name in parsed_formula.get_roles().keys() - rows.columns.keys():
        raise build_unknown_name_error("column in the fit named", name, rows.columns)
    rows = replace(rows, boolean_columns=fitted_design.mean.boolean_variables)
    design = fit_design(parsed_formula, rows)
    model = state.build_observation_model("population")
    model_data = ModelData(design, design.compute_statistics(rows), rows)
    coefficients = project_onto_design(
        model_data,
        lambda chunk: model.compute_mean(rows.take(chunk)),
        model.size,
        rng if has_random_covariates else None,
    )
    return wrap_draws(state, pd.Index(design.terms), coefficients.T)
