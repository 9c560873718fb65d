"""Construction of the design, sufficient statistics and rows from a formula and data."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from stanreg.data.frames import convert_to_frame, convert_to_source, get_source_column_names
from stanreg.data.partitions import Partitions
from stanreg.data.table import Table, get_column_names
from stanreg.design.column_reader import create_design_reader, create_formula_reader
from stanreg.design.design import Design, fit_design
from stanreg.design.partitioned import reduce_additional_partitions, reduce_partitions
from stanreg.design.repeated_rows import require_new_rows
from stanreg.design.sufficient_statistics import SufficientStatistics, merge_statistics
from stanreg.design.usable_rows import require_usable_rows
from stanreg.formula.expressions import quote_name
from stanreg.formula.parsed_formula import ParsedFormula, parse_formula
from stanreg.formula.parser import PredictorTerms
from stanreg.utils import limits
from stanreg.utils.exceptions import StanregError

# Receives the design and the row count before the rows are factorized, and may raise.
type SizeValidator = Callable[[Design, int], None]


@dataclass(frozen=True)
class ModelData:
    """The data of a model. `rows` is None if only the sufficient statistics are available."""

    design: Design
    statistics: SufficientStatistics
    rows: Table | None

    def copy_rows(self) -> ModelData:
        """Return a copy whose rows share no memory with the caller's data."""
        return replace(self, rows=self.rows and self.rows.copy())

    def require_rows(self, purpose: str) -> Table:
        """Return the rows, or raise an error that says that `purpose` needs them."""
        if self.rows is None:
            raise StanregError(
                f"{purpose} needs the rows, and this fit holds none: some or all were "
                "partitioned, or were omitted by include_data=False. Fit it on a data frame."
            )
        return self.rows


def build_model_data(
    formula: str,
    data: Any,
    feature_requiring_rows: str | None = None,
    show_progress: bool | None = None,
    validate_size: SizeValidator | None = None,
    **options: Any,
) -> ModelData:
    """Parse `formula`, fit its design to `data`, and compute the sufficient statistics.

    `feature_requiring_rows` names a requested feature for which the sufficient statistics are not
    enough, if there is one; partitioned data then raise an error. `options` are passed to
    `parse_formula`.
    """
    source = convert_to_source(data)
    formula, names = _match_normal_forms(formula, get_source_column_names(source), options)
    parsed_formula = parse_formula(formula, names, **options)
    if not isinstance(source, Partitions):
        return _build_from_frame(
            parsed_formula, convert_to_frame(source, parsed_formula.get_roles()), validate_size
        )
    if feature_requiring_rows or not parsed_formula.has_only_fixed_effects:
        feature = feature_requiring_rows or "A group term, a smooth or a variance formula"
        raise StanregError(
            f"{feature} needs the rows in memory, and these data are partitioned. Omit it, or "
            "load the rows first, with read_table(path) or a Dask frame's compute()."
        )
    return ModelData(*reduce_partitions(parsed_formula, source, show_progress), None)


def _match_normal_forms(
    formula: str, names: list[str], options: dict[str, Any]
) -> tuple[str, list[str]]:
    """Return `formula` and the column `names`, with each name in one Unicode normal form.

    Outside backticks the formula is composed, because a combining mark ends an identifier.
    """
    if not isinstance(formula, str) or "".join([formula, *names]).isascii():
        return formula, names
    formula = re.sub(r"(`[^`]*`)|[^`]+", lambda m: m[1] or normalize("NFC", m[0]), formula)
    text = " ".join([formula, *(value for value in options.values() if isinstance(value, str))])
    forms = ((name, normalize("NFC", name), normalize("NFD", name)) for name in names)
    return formula, [next((x for x in group if x in text), group[0]) for group in forms]


def append_model_data(model_data: ModelData, data: Any, show_progress: bool | None) -> ModelData:
    """Return `model_data` with the rows of `data` appended, encoded by the same design."""
    design, source, rows = model_data.design, convert_to_source(data), None
    if isinstance(source, Partitions):
        new_statistics = reduce_additional_partitions(design, source, show_progress)
    else:
        frame = convert_to_frame(source, design.roles)
        table = create_design_reader(design).read_table(frame, design.roles)
        new_rows, dropped = require_usable_rows(table, design.weights)
        new_statistics = design.compute_statistics(new_rows, dropped)
        rows = model_data.rows and model_data.rows.append_rows(new_rows)
    require_new_rows(design, model_data.statistics, new_statistics, rows)
    return ModelData(design, merge_statistics([model_data.statistics, new_statistics]), rows)


def build_matrix_model_data(
    X: Any, y: Any, weights: Any = None, validate_size: SizeValidator | None = None
) -> ModelData:
    """Use `X`, of shape (n, p), as the design matrix. Unnamed columns become x0, x1 and so on."""
    if hasattr(X, "to_pandas") or isinstance(X, pd.DataFrame | pd.Series):
        frame = pd.DataFrame(X if isinstance(X, pd.Series) else convert_to_frame(X))
    else:
        matrix = _convert_to_array("X", X)
        frame = pd.DataFrame(matrix[:, None] if matrix.ndim == 1 else matrix, copy=False)
        frame = frame.add_prefix("x")
    names = get_column_names(frame)
    limits.enforce_limit(len(names), limits.MAX_DESIGN_COLUMNS, "columns in X", "Use fewer.")
    extra_columns = {}
    for argument, values in {"y": y, "weights": weights}.items():
        if values is None and argument == "weights":
            continue
        column = _convert_to_array(argument, values)
        if column.size != len(frame) or len(column) != len(frame):
            raise StanregError(f"X has {len(frame)} rows, but {argument} has shape {column.shape}.")
        has_index = isinstance(values, pd.Series) and isinstance(X, pd.DataFrame)
        if has_index and not values.index.equals(frame.index):
            raise StanregError(f"X and {argument} have different indexes. Align them first.")
        while argument in names:
            argument += "_"
        extra_columns[argument] = column.ravel()
    outcome, *weight_names = extra_columns
    predictor_terms = PredictorTerms(tuple((quote_name(name),) for name in names))
    parsed_formula = ParsedFormula(
        f"{outcome} ~ X", outcome, predictor_terms, weight_names[0] if weight_names else None
    )
    frame = pd.concat([frame, pd.DataFrame(extra_columns, index=frame.index)], axis=1)
    return _build_from_frame(parsed_formula, frame, validate_size, all_numeric=True)


def _convert_to_array(name: str, values: Any) -> Any:
    """Convert `values` to an array with one or two axes, in which a masked value is NaN."""
    try:
        masked = np.ma.asarray(values) if isinstance(values, list | np.ma.MaskedArray) else None
        if masked is not None and np.ma.is_masked(masked):
            values = masked.astype(float if masked.dtype.kind in "biuf" else object).filled(np.nan)
        array = np.asarray(values)
    except ValueError as error:
        raise StanregError(f"{name} is not a rectangular array.") from error
    if not 1 <= array.ndim <= 2:
        raise StanregError(f"{name} must be a dense array or a frame; got shape {array.shape}.")
    return array


def _build_from_frame(
    parsed_formula: ParsedFormula,
    frame: pd.DataFrame,
    validate_size: SizeValidator | None,
    all_numeric: bool = False,
) -> ModelData:
    roles = parsed_formula.get_roles()
    table = create_formula_reader(parsed_formula).read_table(
        frame, dict.fromkeys(roles, "number") if all_numeric else roles
    )
    if all_numeric:
        table = replace(table, boolean_columns=frozenset())
    rows, dropped = require_usable_rows(table, parsed_formula.weights)
    design = fit_design(parsed_formula, rows)
    if validate_size:
        validate_size(design, len(rows))
    return ModelData(design, design.compute_statistics(rows, dropped), rows)
