"""Reading columns by the rules that depend on the formula or on the fitted levels."""

import ast
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from stanreg.data import cells
from stanreg.data.arrow import convert_arrow_table
from stanreg.data.cells import Column, Level, Role
from stanreg.data.table import Table, read_columns
from stanreg.design.design import Design
from stanreg.formula import expressions
from stanreg.formula.expressions import Expression
from stanreg.formula.parsed_formula import ParsedFormula
from stanreg.utils.exceptions import StanregError
from stanreg.utils.formatting import format_items
from stanreg.utils.missing_words import find_ambiguous_words

# Missing among labels: spreadsheet errors, Stata's and SAS's codes, and VCF's missing calls.
_MISSING_CODE = re.compile(
    r"#(NULL!|N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|SPILL!|CALC!)|\.[A-Za-z_]|\.([/|]\.)+"
    r"|(?i:n/a|n\.a\.?|<na>)|NaT|\\N"
)
_STEP_FUNCTIONS = ("C", "floor", "ceil", "round", "trunc", "sign")
_MAX_EXACT_INTEGER = 2**53


@dataclass
class ColumnReader:
    """A reader of the columns of one model.

    `known_labels` are, by column, the label keys that the formula names or the fit has seen.
    They are never missing. `closed_columns` have all their levels listed in `levels=`.
    `step_expressions` are, by column, the expressions that are not continuous in it, so that a
    rounding error could change their result. If `rejects_ambiguous_words` is false, such words
    are missing.
    """

    rejects_ambiguous_words: bool = True
    known_labels: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    closed_columns: set[str] = field(default_factory=set)
    step_expressions: dict[str, list[Expression]] = field(default_factory=dict)

    def add_sources(self, sources: Iterable[str]) -> None:
        """Record the labels and discontinuities of the expressions `sources`."""
        for expression in map(expressions.parse_expression, dict.fromkeys(sources)):
            if isinstance(expression.tree, ast.Name):
                continue
            nodes = list(ast.walk(expression.tree))
            texts = [x for x in _get_constants(expression) if isinstance(x, str)]
            for name in set(expression.names):
                self.add_labels(name, texts)
                if any(isinstance(node, ast.keyword) and node.arg == "levels" for node in nodes):
                    self.closed_columns.add(name)
                if any(map(_is_step, nodes)):
                    self.step_expressions.setdefault(name, []).append(expression)

    def add_labels(self, name: str, labels: Iterable[Level]) -> None:
        """Record `labels` as levels of the column `name`."""
        self.known_labels[name].update(map(cells.get_label_key, labels))

    def read_table(self, frame: pd.DataFrame, roles: Mapping[str, Role]) -> Table:
        """Parse the columns named in `roles`. Other columns are not accessed."""
        series_by_name: dict[str, pd.Series] = {}

        def read_column(series: pd.Series, name: str, role: Role) -> Column:
            series_by_name[name] = series
            return self.read_column(series, name, role)

        table = read_columns(frame, roles, read_column)
        for name in self.step_expressions.keys() & roles.keys():
            for expression in self.step_expressions[name]:
                _require_exact_comparisons(expression, series_by_name, table.columns)
        return table

    def read_column(self, series: pd.Series, name: str, role: Role) -> Column:
        """Parse `series`, the column `name`, according to `role`."""
        known = self.known_labels.get(name, set())
        if pa.types.is_dictionary(getattr(series.dtype, "pyarrow_dtype", pa.null())):
            series = convert_arrow_table(pa.table([pa.array(series)], [name]))[name].set_axis(
                series.index
            )
        is_categorical = isinstance(series.dtype, pd.CategoricalDtype)
        if role in ("label", "group") or is_categorical or name in self.step_expressions:
            series = _convert_to_decimal_values(series, known)
        column = cells.read_column(series, name, role, known)
        if not isinstance(column, pd.Categorical):
            return column
        if role in ("label", "group") and series.dtype.kind == "f":
            _require_exact_identifiers(column, name)
        texts = [level for level in column.categories.tolist() if isinstance(level, str)]
        if codes := [text for text in texts if _MISSING_CODE.fullmatch(text) and text not in known]:
            column = column.set_categories(column.categories.drop(codes))
        if name in self.closed_columns:
            return (
                column
                if "?" in known
                else column.set_categories(column.categories.drop("?", "ignore"))
            )
        if self.rejects_ambiguous_words and not is_categorical:
            self._reject_ambiguous_words(series, column, name)
        return column

    def _reject_ambiguous_words(self, series: pd.Series, labels: pd.Categorical, name: str) -> None:
        known = self.known_labels.get(name, set())
        missing_cells = series[labels.codes < 0].dropna().unique()
        words = {str(cell).strip() for cell in missing_cells} - {"", "."}
        if not words and "?" not in labels.categories:
            return
        levels = known.union(map(cells.get_label_key, labels.categories.tolist()))
        candidates = {word for word in words if word.isalpha()}
        for word in find_ambiguous_words(levels | candidates):
            if word not in known:
                row = series.index[(series.astype(str).str.strip() == word).to_numpy().argmax()]
                raise StanregError(
                    f"In the column {name!r}, row {row} holds {word!r}, which could be a missing "
                    f"value or a level beside {format_items(sorted(levels - {word}), 4)}. List "
                    f"the real levels in C({expressions.quote_name(name)}, levels=[...]), or make "
                    "the column a pandas categorical of them. If it is missing, you can also "
                    f"empty the cells, or give na_values=[{word!r}] to read_table."
                )


def create_formula_reader(parsed_formula: ParsedFormula) -> ColumnReader:
    """Create the reader of the rows to which `parsed_formula` will be fitted."""
    reader = ColumnReader()
    reader.add_sources([parsed_formula.outcome])
    for predictor in filter(None, [parsed_formula.mean, parsed_formula.variance]):
        terms = [*predictor.terms, *(term for group in predictor.groups for term in group.terms)]
        reader.add_sources([*predictor.offsets, *(source for term in terms for source in term)])
    return reader


def create_design_reader(design: Design, rejects_ambiguous_words: bool = True) -> ColumnReader:
    """Create the reader of further rows, which reads them as the rows of `design` were read."""
    reader = ColumnReader(rejects_ambiguous_words)
    reader.add_sources([design.outcome])
    for predictor in filter(None, [design.mean, design.variance]):
        encoders = [encoder for grouping in predictor.groups for encoder in grouping.encoders]
        factors = [f for encoder in (predictor.encoder, *encoders) for f in encoder.factors]
        reader.add_sources([*predictor.offsets, *(factor.source for factor in factors)])
        for factor in factors:
            compared = [level for call in factor.state.values() for level in call.get("levels", ())]
            for name in factor.variables:
                reader.add_labels(name, [*factor.levels, *compared])
        for grouping in predictor.groups:
            if len(grouping.variables) == 1:
                reader.add_labels(grouping.variables[0], grouping.levels)
                continue
            parts = (re.split(r"(?<!\\):", str(level)) for level in grouping.levels)
            for name, labels in zip(grouping.variables, zip(*parts, strict=False), strict=False):
                reader.add_labels(name, labels)
    return reader


def _get_constants(expression: Expression) -> list[Any]:
    return [node.value for node in ast.walk(expression.tree) if isinstance(node, ast.Constant)]


def _is_step(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return expressions.get_function_name(node) in _STEP_FUNCTIONS
    return isinstance(node, ast.Compare | ast.FloorDiv | ast.Mod)


def _convert_to_decimal_values(series: pd.Series, known_labels: set[str]) -> pd.Series:
    """Replace each float32 or Decimal by the built-in number that it is written as.

    A cast would turn the float32 0.1 into 0.10000000149, which is greater than 0.1.
    """
    is_categorical = isinstance(series.dtype, pd.CategoricalDtype)
    dtype = series.cat.categories.dtype if is_categorical else series.dtype
    dtype = getattr(dtype, "numpy_dtype", dtype)
    if dtype == np.float32 and not is_categorical and not known_labels:
        narrow = pa.array(series.to_numpy(np.float32, na_value=np.nan))
        if not (np.abs(narrow.to_numpy()) >= 2**24).any():  # Vectorized `_convert_cell`.
            return pd.Series(narrow.cast(pa.string()).cast(pa.float64()).to_numpy(), series.index)
    if dtype not in (np.float16, np.float32) and (
        dtype != np.dtype(object)
        or pd.api.types.infer_dtype(series) == "string"
        or not {Decimal, np.float32} & set(map(type, series))
    ):
        return series
    codes, uniques = (
        (series.cat.codes, series.cat.categories) if is_categorical else series.factorize()
    )
    values = [_convert_cell(cell, known_labels) for cell in np.asarray(uniques, dtype)]
    if is_categorical:
        return series.cat.rename_categories(pd.Index(values, dtype=object))
    is_float = all(isinstance(value, float) for value in values)
    converted = np.array([*values, np.nan], dtype=float if is_float else object)
    return pd.Series(converted[codes], series.index)


def _convert_cell(cell: Any, known_labels: set[str]) -> Any:
    """Convert one cell, unless the fit has a level that equals it without conversion."""
    if isinstance(cell, np.float16 | np.float32):
        # The shortest text of an ID such as 123456792 is 1.2345679e8, which is another integer.
        is_exact = cell.is_integer() and float(f"{cell:.6g}") != float(str(cell))
        is_known = cells.get_label_key(float(cell)) in known_labels
        return float(cell) if is_exact or is_known else float(str(cell))
    if not isinstance(cell, Decimal) or not cell.is_finite() or str(cell) in known_labels:
        return cell
    if cell == cell.to_integral_value():
        return int(cell)
    return float(cell) if Decimal(str(float(cell))) == cell else f"{cell:f}".rstrip("0")


def _require_exact_identifiers(labels: pd.Categorical, name: str) -> None:
    """Raise if `labels`, read from floats, have more digits than float64 preserves."""
    for level in labels.categories.tolist():
        if _MAX_EXACT_INTEGER <= abs(level) < math.inf and float(f"{level:.14g}") != level:
            raise StanregError(
                f"The column {name!r} holds IDs as floats, such as {level:.17g}, which exceeds "
                "2**53, so distinct IDs may have been merged. Load it as text or as Int64."
            )


def _require_exact_comparisons(
    expression: Expression, series: Mapping[str, pd.Series], columns: Mapping[str, Column]
) -> None:
    """Raise if `expression` depends on digits of an integer that float64 does not hold."""
    large = {
        name: np.where(np.abs(column) >= _MAX_EXACT_INTEGER, column, np.nan)
        for name in dict.fromkeys(expression.names)
        if isinstance(column := columns.get(name), np.ndarray)
        and series[name].dtype.kind != "f"
        and (np.abs(column) >= _MAX_EXACT_INTEGER).any()
    }
    if not large:
        return
    constants = [x for x in _get_constants(expression) if isinstance(x, int | float) and x < 1e308]
    has_tie = any(np.isin(np.abs(x), np.array(constants, float)).any() for x in large.values())
    has_tie |= any(
        ((large[a] == large[b]) & (series[a] != series[b]).to_numpy(bool, na_value=False)).any()
        for a, b in combinations(large, 2)
    )
    if has_tie or any(isinstance(node, ast.Mod) for node in ast.walk(expression.tree)):
        name = next(iter(large))
        raise StanregError(
            f"{expression.label} depends on the last digits of {name!r}, which exceeds 2**53 and "
            "is rounded in arithmetic. Compute it as a column, or, for an ID, compare it with a "
            f'quoted label: {expressions.quote_name(name)} == "123".'
        )
