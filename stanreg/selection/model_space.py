"""The sub-models of one formula: their terms, their prior, and the data that they share."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import betaln

from stanreg.design.model_data import ModelData
from stanreg.design.term_encoder import Term, TermEncoder
from stanreg.formula import expressions, parser
from stanreg.linalg.qr import COLLINEARITY_TOLERANCE, compute_column_norms, compute_r_factor
from stanreg.utils.arrays import BoolArray, FloatArray, IntArray
from stanreg.utils.exceptions import StanregError, build_unknown_name_error

# A unit-norm column is linearly dependent on the others if its residual norm is below this.
MIN_PIVOT = 10 * COLLINEARITY_TOLERANCE


@dataclass(frozen=True)
class ModelSpace:
    """The sub-models of a formula. A model is a boolean vector, one entry per free term.

    `free_terms` holds the indices in `encoder.terms` of the terms that a model may omit. If
    `prerequisites[j, k]` is true, a model with free term j must include free term k. No model has
    more than `max_terms` free terms.
    """

    model_data: ModelData
    free_terms: tuple[int, ...]
    prerequisites: BoolArray
    model_prior: str
    max_terms: int

    @property
    def encoder(self) -> TermEncoder:
        """The encoder of the full model's terms."""
        return self.model_data.design.mean.encoder

    @cached_property
    def labels(self) -> list[str]:
        """The label of each term except the intercept, as written in the formula."""
        return [self.encoder.format_label(term) for term in self.encoder.terms[1:]]

    @cached_property
    def term_by_column(self) -> IntArray:
        """The free-term index of each non-intercept column, or -1 if every model has it."""
        free_indices = np.full(len(self.encoder.terms), -1)
        free_indices[list(self.free_terms)] = np.arange(len(self.free_terms))
        return np.repeat(free_indices, [len(names) for names in self.encoder.names_by_term])[1:]

    @cached_property
    def column_counts(self) -> IntArray:
        """The number of columns of each free term."""
        return np.bincount(
            self.term_by_column[self.term_by_column >= 0], minlength=len(self.free_terms)
        )

    @cached_property
    def column_norms(self) -> FloatArray:
        """The Euclidean norm of each column of [X y] except the intercept, or 1 if it is 0."""
        norms = compute_column_norms(self.model_data.statistics.rows[:, 1:])
        return np.where(norms > 0, norms, 1.0)

    @cached_property
    def centered_r_factor(self) -> FloatArray:
        """The R factor of [X y], with the intercept projected out, over `column_norms`."""
        rows = self.model_data.statistics.rows[1 : max(self.model_data.statistics.n, 2), 1:]
        return rows / self.column_norms

    def select_columns(self, models: BoolArray) -> BoolArray:
        """Convert `models` (..., free terms) to masks (..., non-intercept columns)."""
        always = np.ones((*models.shape[:-1], 1), dtype=bool)
        return np.concatenate([models, always], axis=-1)[..., self.term_by_column]

    def factorize_columns(self, columns: IntArray) -> FloatArray:
        """Compute the R factor of `columns` of `centered_r_factor`, followed by the outcome."""
        return compute_r_factor(
            np.asfortranarray(self.centered_r_factor[:, np.append(columns, -1)])
        )

    def can_fit(self, column_counts: IntArray) -> BoolArray:
        """Test whether each count of non-intercept columns leaves a residual df."""
        return np.asarray(column_counts < self.model_data.statistics.n - 1)

    @cached_property
    def log_prior(self) -> FloatArray:
        """The unnormalized log prior of one model, indexed by its number of free terms."""
        term_counts = np.arange(len(self.free_terms) + 1)
        if self.model_prior == "uniform":
            return np.zeros(len(term_counts))
        return betaln(1 + term_counts, self.exclusion_shape + term_counts[::-1])

    @cached_property
    def exclusion_shape(self) -> float:
        """The parameter b of the beta-binomial(1, b) prior on the number of free terms.

        Among many sub-models with nearly as many columns as rows, some fit any outcome. Their mean
        Bayes factor on pure noise is then near 1, so their posterior mass follows their prior mass,
        and b = 1 puts most of it there. Under "auto", b is 1 until the free columns take half of
        the degrees of freedom. It is 1 + the number of free terms when they take all of them, so
        that each further term about halves the prior probability of a model size.
        """
        free_column_count = int(self.column_counts.sum())
        df = self.model_data.statistics.n - 1 - int(np.sum(self.term_by_column < 0))
        if self.model_prior != "auto" or 2 * free_column_count <= df:
            return 1.0
        return 1 + len(self.free_terms) * (2 - df / free_column_count)

    def describe_prior(self) -> str:
        """Describe the prior over the sub-models."""
        text = "uniform" if self.model_prior == "uniform" else "beta-binomial"
        if self.exclusion_shape > 1:
            text += f"(1, {self.exclusion_shape:.4g}), since there are few rows per column"
        if self.max_terms < len(self.free_terms):
            text += f", up to {self.max_terms} terms"
        return text

    def select_terms(self, models: BoolArray) -> BoolArray:
        """Convert `models` (..., free terms) to masks (..., `encoder.terms`)."""
        term_mask = np.ones((*models.shape[:-1], len(self.encoder.terms)), dtype=bool)
        term_mask[..., list(self.free_terms)] = models
        return term_mask

    def format_formulas(self, models: BoolArray) -> list[str]:
        """Format each row of `models` (models, free terms) as a formula.

        Terms are processed eight at a time, through a lookup table of their 256 subsets.
        """
        design, terms = self.model_data.design, self.encoder.terms[1:]
        sources = [f" + {':'.join(term)}" for term in terms]
        right_sides = np.full(len(models), "", dtype=object)
        packed = np.packbits(self.select_terms(models)[:, 1:], axis=1, bitorder="little")
        for byte_index, byte in enumerate(packed.T):
            subset_texts = [""]
            for source in sources[8 * byte_index : 8 * byte_index + 8]:
                subset_texts += [text + source for text in subset_texts]
            right_sides += np.array(subset_texts, dtype=object)[byte]
        offsets = "".join(f" + offset({source})" for source in design.mean.offsets)
        return [f"{design.outcome} ~ {right_side[3:] or 1}{offsets}" for right_side in right_sides]

    def restrict_to_model(self, model: BoolArray) -> ModelData:
        """Build the data of the sub-model `model` (free terms,), on the same rows."""
        design, statistics = self.model_data.design, self.model_data.statistics
        mean = replace(design.mean, encoder=self.encoder.select_terms(self.select_terms(model)))
        column_mask = np.concatenate([[True], self.select_columns(model), [True, True]])
        unused = {*design.mean.variables} - {*mean.variables, design.weights}
        unused -= {*expressions.parse_expression(design.outcome).names}
        roles = {name: role for name, role in design.roles.items() if name not in unused}
        return ModelData(
            replace(design, formula=self.format_formulas(model[None])[0], mean=mean, roles=roles),
            replace(
                statistics,
                augmented_r_factor=compute_r_factor(
                    np.asfortranarray(statistics.augmented_r_factor[:, column_mask])
                ),
            ),
            self.model_data.rows,
        )


def build_model_space(
    model_data: ModelData,
    always: Collection[str],
    heredity: bool,
    model_prior: str,
    max_terms: int | None,
) -> ModelSpace:
    """Build the space of sub-models that include the intercept and the `always` terms."""
    encoder = model_data.design.mean.encoder
    if () not in encoder.terms:
        raise StanregError("select keeps an intercept in every model. Remove the 0 or -1.")
    factors = [frozenset(term) for term in encoder.terms]
    required_terms = {
        frozenset(),
        *(frozenset(term) for name in always for term in _resolve_terms(name, encoder)),
    }
    free_terms = [
        index
        for index, term in enumerate(factors)
        if term not in required_terms
        and not (heredity and any(term < other for other in required_terms))
    ]
    prerequisites = np.zeros((len(free_terms), len(free_terms)), dtype=bool)
    for row, index in enumerate(free_terms):
        if heredity and len(factors[index]) > 1:
            prerequisites[row] = [factors[other] < factors[index] for other in free_terms]
    return ModelSpace(
        model_data,
        tuple(free_terms),
        prerequisites,
        model_prior,
        len(free_terms) if max_terms is None else max_terms,
    )


def _resolve_terms(name: str, encoder: TermEncoder) -> tuple[Term, ...]:
    """Resolve an entry of `always`, which is a term label or a right-hand side, to terms."""
    by_label = {encoder.format_label(term): term for term in encoder.terms}
    if name in by_label:
        return (by_label[name],)
    terms = parser.split_formula(f"~ {name}", [])[1].terms
    present = set(map(frozenset, encoder.terms))
    if not terms or not present.issuperset(map(frozenset, terms)):
        raise build_unknown_name_error("term, for always=,", name, by_label)
    return terms
