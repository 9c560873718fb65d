"""Encoding of one factor of a formula as columns of the design matrix."""

import ast
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from stanreg.data import cells
from stanreg.data.cells import Level
from stanreg.data.table import Table
from stanreg.formula import expressions
from stanreg.formula.evaluation import Basis, TransformState, evaluate_expression
from stanreg.formula.formulaic_adapter import CONTRASTS, build_contrast_coding
from stanreg.formula.transform_fitting import fit_expression
from stanreg.utils import limits
from stanreg.utils.arrays import FloatArray
from stanreg.utils.exceptions import LevelError, StanregError
from stanreg.utils.formatting import format_items


@dataclass(frozen=True)
class FactorEncoder:
    """The fitted encoding of the expression `source`.

    A numeric factor has no `levels`. A categorical one is treatment-coded against the level at
    index `reference`, unless it has a `contrast` matrix, of shape (levels, levels - 1).
    `suffixes` are those of the column names when one level is omitted. A boolean factor has the
    levels False and True and an empty suffix, and evaluates to 0 or 1.
    """

    source: str
    state: TransformState
    suffixes: tuple[str, ...] = ("",)
    levels: tuple[Level, ...] = ()
    reference: int = 0
    contrast: FloatArray | None = None

    @cached_property
    def label(self) -> str:
        """The display name of the factor."""
        return expressions.parse_expression(self.source).label

    @property
    def variables(self) -> tuple[str, ...]:
        """The data columns that the factor reads."""
        return expressions.parse_expression(self.source).names

    @property
    def source_variable(self) -> str | None:
        """The data column, if the factor is that column alone or inside C() or I()."""
        expression = expressions.parse_expression(self.source)
        node = expression.tree
        while isinstance(node, ast.Call) and expressions.get_function_name(node) in ("C", "I"):
            node = node.args[0]
        return expression.get_column_name(node) if isinstance(node, ast.Name) else None

    @property
    def is_boolean(self) -> bool:
        """Whether the factor is a boolean column or expression outside C()."""
        return bool(self.levels) and self.suffixes == ("",)

    def get_column_names(self, omit_level: bool) -> list[str]:
        """Return the name of each column of `build_columns`."""
        has_all_levels = self.levels and not omit_level
        suffixes = [f"[{level}]" for level in self.levels] if has_all_levels else self.suffixes
        return [self.label + suffix for suffix in suffixes]

    def build_columns(self, table: Table, omit_level: bool) -> list[FloatArray]:
        """Return the columns, each of shape (rows,). `omit_level` applies the contrast."""
        value = evaluate_expression(self.source, table, self.state)
        if isinstance(value, Basis):
            return value.columns
        if not isinstance(value, pd.Categorical):
            return [1 - value, value] if self.is_boolean and not omit_level else [value]
        codes = cells.require_level_indices(value, self.levels, self.label)
        if omit_level and self.contrast is not None:
            return list(self.contrast.T[:, codes])
        level_indices = np.arange(len(self.levels))
        return list(
            (np.delete(level_indices, self.reference) if omit_level else level_indices)[:, None]
            == codes
        )


def fit_factor_encoder(source: str, table: Table) -> FactorEncoder:
    """Fit the transforms, levels and contrast of the expression `source` to `table`."""
    value, state = fit_expression(source, table)
    encoder = FactorEncoder(source, state)
    if isinstance(value, Basis):
        if not value.fields:
            raise StanregError(f"{source} gives no columns; increase its degree or df.")
        return replace(encoder, suffixes=tuple(f"[{field}]" for field in value.fields))
    if not isinstance(value, pd.Categorical):
        is_boolean = expressions.is_boolean(source, table.boolean_columns)
        return replace(encoder, levels=(False, True)) if is_boolean else encoder
    levels = cells.get_observed_levels(value)
    name = encoder.label
    column = encoder.source_variable
    hint = "If it identifies subjects or groups, " + (
        f"write it as a group term: (1 | {expressions.quote_name(column)})."
        if column
        else "compute it as a column, and write a group term: (1 | column)."
    )
    limits.enforce_limit(len(levels), limits.MAX_DESIGN_COLUMNS, f"levels in {name!r}", hint)
    if len(levels) < 2:
        raise LevelError(
            f"{name!r} has the single level {format_items(levels)} in the rows used, so its effect "
            "cannot be estimated. Remove it from the formula."
        )
    kind, reference_level, level_order = _parse_contrast_options(source)
    if level_order is not None:
        cells.require_level_indices(value, level_order, name, "List every level in levels=.")
        levels = tuple(
            sorted(levels, key=lambda level: level_order.index(cells.get_label_key(level)))
        )
    if kind != "treatment":
        matrix, suffixes = build_contrast_coding(kind, [str(level) for level in levels])
        return replace(encoder, suffixes=suffixes, levels=levels, contrast=matrix)
    reference = 0
    if reference_level is not None:
        [reference] = cells.require_level_indices(
            pd.Categorical([reference_level]), levels, name
        ).tolist()
    suffixes = tuple(f"[T.{level}]" for k, level in enumerate(levels) if k != reference)
    return replace(encoder, suffixes=suffixes, levels=levels, reference=reference)


def _parse_contrast_options(source: str) -> tuple[str, str | None, list[str] | None]:
    """Return the contrast, reference level and level order of `C(x, contr.sum, levels=[...])`."""
    expression = expressions.parse_expression(source)
    kind, reference_level, level_order = "treatment", None, None
    if not isinstance(expression.tree, ast.Call) or expression.function != "C":
        return kind, reference_level, level_order
    positional = [("contrasts", node) for node in expression.tree.args[1:]]
    keywords = [(str(keyword.arg), keyword.value) for keyword in expression.tree.keywords]
    for option, node in positional + keywords:
        callee = node.func if isinstance(node, ast.Call) else node
        arguments = (
            [*node.args, *(keyword.value for keyword in node.keywords)]
            if isinstance(node, ast.Call)
            else []
        )
        contrast_name = ast.unparse(callee).removeprefix("contr.").lower()
        match option, contrast_name, arguments, node:
            case "contrasts", "treatment", [ast.Constant(value=level)], _:
                reference_level = cells.get_label_key(level)
            case "contrasts", _, [], _ if contrast_name in CONTRASTS:
                kind = contrast_name
            case "levels", _, _, ast.List(items) if all(isinstance(i, ast.Constant) for i in items):
                level_order = [cells.get_label_key(level) for level in ast.literal_eval(node)]
            case _:
                raise StanregError(
                    f"{source} has an option that C does not take. It takes levels=[...], "
                    "contr.treatment('reference'), or contr. with one of "
                    f"{format_items(CONTRASTS)}."
                )
    return kind, reference_level, level_order
