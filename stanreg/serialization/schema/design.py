"""The schema of a design: how formulas turn rows into columns."""

from stanreg.data.cells import Role
from stanreg.design.design import Design
from stanreg.design.factor_encoder import FactorEncoder
from stanreg.design.groups import GroupingFactor
from stanreg.design.predictor import LinearPredictor
from stanreg.design.smooths import Smooth
from stanreg.design.term_encoder import TermEncoder
from stanreg.serialization.schema.entries import Document, decode_entries, encode_entries
from stanreg.serialization.schema.transforms import decode_transforms, encode_transforms

_ROLES_BY_NAME: dict[str, Role] = {
    "numeric": "number",
    "inferred": "either",
    "categorical": "label",
    "grouping": "group",
}
_NAMES_BY_ROLE = {role: name for name, role in _ROLES_BY_NAME.items()}


def encode_design(design: Design) -> Document:
    """Return the document of `design`."""
    return {
        "formula": design.formula,
        "outcome": design.outcome,
        "outcome_transforms": encode_transforms(design.outcome_state),
        "mean": _encode_predictor(design.mean),
        "variance": None if design.variance is None else _encode_predictor(design.variance),
        "variance_formula": design.variance_formula,
        "weights_column": design.weights,
        "column_roles": encode_entries(design.roles, lambda role: _NAMES_BY_ROLE[role]),
    }


def decode_design(document: Document) -> Design:
    """Invert `encode_design`."""
    return Design(
        formula=document["formula"],
        outcome=document["outcome"],
        outcome_state=decode_transforms(document["outcome_transforms"]),
        mean=_decode_predictor(document["mean"]),
        variance=document["variance"] and _decode_predictor(document["variance"]),
        variance_formula=document["variance_formula"],
        weights=document["weights_column"],
        roles=decode_entries(document["column_roles"], lambda name: _ROLES_BY_NAME[name]),
    )


def _encode_predictor(predictor: LinearPredictor) -> Document:
    return {
        "encoder": _encode_term_encoder(predictor.encoder),
        "offsets": predictor.offsets,
        "offset_transforms": encode_transforms(predictor.offset_state),
        "variable_sds": encode_entries(predictor.variable_scales),
        "smooths": [_encode_smooth(smooth) for smooth in predictor.smooths],
        "grouping_factors": [_encode_grouping_factor(group) for group in predictor.groups],
    }


def _decode_predictor(document: Document) -> LinearPredictor:
    return LinearPredictor(
        encoder=_decode_term_encoder(document["encoder"]),
        offsets=tuple(document["offsets"]),
        offset_state=decode_transforms(document["offset_transforms"]),
        variable_scales=decode_entries(document["variable_sds"]),
        smooths=tuple(map(_decode_smooth, document["smooths"])),
        groups=tuple(map(_decode_grouping_factor, document["grouping_factors"])),
    )


def _encode_term_encoder(encoder: TermEncoder) -> Document:
    return {
        "factors": [_encode_factor(factor) for factor in encoder.factors],
        "terms": [
            {"expressions": term, "blocks": blocks}
            for term, blocks in zip(encoder.terms, encoder.blocks, strict=True)
        ],
    }


def _decode_term_encoder(document: Document) -> TermEncoder:
    return TermEncoder(
        factors=tuple(map(_decode_factor, document["factors"])),
        terms=tuple(tuple(term["expressions"]) for term in document["terms"]),
        blocks=tuple(
            tuple(tuple(map(tuple, block)) for block in term["blocks"])
            for term in document["terms"]
        ),
    )


def _encode_factor(factor: FactorEncoder) -> Document:
    return {
        "expression": factor.source,
        "transforms": encode_transforms(factor.state),
        "column_suffixes": factor.suffixes,
        "levels": factor.levels,
        "reference_index": factor.reference,
        "contrast_matrix": factor.contrast,
    }


def _decode_factor(document: Document) -> FactorEncoder:
    return FactorEncoder(
        source=document["expression"],
        state=decode_transforms(document["transforms"]),
        suffixes=tuple(document["column_suffixes"]),
        levels=tuple(document["levels"]),
        reference=document["reference_index"],
        contrast=document["contrast_matrix"],
    )


def _encode_smooth(smooth: Smooth) -> Document:
    return {
        "expression": smooth.source,
        "by": smooth.by,
        "levels": smooth.levels,
        "knots": smooth.knots,
        "basis_at_knots": smooth.values,
        "transforms": encode_transforms(smooth.state),
    }


def _decode_smooth(document: Document) -> Smooth:
    return Smooth(
        source=document["expression"],
        by=document["by"],
        levels=tuple(document["levels"]),
        knots=document["knots"],
        values=document["basis_at_knots"],
        state=decode_transforms(document["transforms"]),
    )


def _encode_grouping_factor(group: GroupingFactor) -> Document:
    return {
        "variables": group.variables,
        "levels": group.levels,
        "encoders": [_encode_term_encoder(encoder) for encoder in group.encoders],
        "first_correlated_indices": group.first_correlated_indices,
        "second_moments": group.moments,
        "has_row_level_effects": group.has_row_level_effects,
        "is_related": group.related,
        "relatedness_factor": group.relatedness_factor,
        "relatedness_change": group.relatedness_change,
    }


def _decode_grouping_factor(document: Document) -> GroupingFactor:
    return GroupingFactor(
        variables=tuple(document["variables"]),
        levels=tuple(document["levels"]),
        encoders=tuple(map(_decode_term_encoder, document["encoders"])),
        first_correlated_indices=tuple(document["first_correlated_indices"]),
        moments=document["second_moments"],
        has_row_level_effects=document["has_row_level_effects"],
        related=document["is_related"],
        relatedness_factor=document["relatedness_factor"],
        relatedness_change=document.get("relatedness_change", 0.0),
    )
