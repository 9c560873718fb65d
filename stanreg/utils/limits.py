"""Size limits on the input, enforced before any large allocation."""

from stanreg.utils.exceptions import StanregError

MAX_DESIGN_COLUMNS = 5_000
MAX_FORMULA_CHARACTERS = 200_000
MAX_FORMULA_NESTING = 30
MAX_FORMULA_PRODUCTS = 50_000
MAX_FACTORS_PER_TERM = 10
MAX_RELATED_IDS = 15_000
MAX_EFFECTS_PER_GROUP = 20
MAX_DENSE_CELLS = 300_000_000
MAX_ENUMERATED_TERMS = 32
MAX_ENUMERATED_MODELS = 5_000_000
MAX_CHAINS = 256
MAX_DRAW_CELLS = 500_000_000


def enforce_limit(count: float, limit: int, description: str, hint: str) -> None:
    """Raise `StanregError` if `count` exceeds `limit`. `description` names what is counted."""
    if count > limit:
        raise StanregError(
            f"Too many {description}: {count:,.0f}, and the limit is {limit:,}. {hint}"
        )


def enforce_dense_limits(row_count: int, column_count: int) -> None:
    """Raise `StanregError` if the matrix of a mixed or distributional model is too large."""
    hint = (
        "Use fewer rows or terms. With relatedness, a variance formula or non-normal errors, each "
        "effect of a grouping factor other than the largest is a column too. A fixed-effects model "
        "with normal errors has no row limit."
    )
    enforce_limit(column_count, MAX_DESIGN_COLUMNS, "columns for terms and effects", hint)
    enforce_limit(row_count * column_count, MAX_DENSE_CELLS, "rows × columns", hint)


def enforce_group_effect_limit(term_count: int) -> None:
    """Raise `StanregError` if each level of a grouping factor has too many effects."""
    enforce_limit(term_count, MAX_EFFECTS_PER_GROUP, "effects in a group", "Use fewer.")


def enforce_posterior_limit(shape: tuple[int, int], parameter_count: int) -> None:
    """Raise `StanregError` if a fit's (chain, draw) draws and sampler statistics are too many."""
    enforce_draw_limit(shape[0] * shape[1], parameter_count + 8)


def enforce_draw_limit(draw_count: int, quantity_count: int) -> None:
    """Raise `StanregError` if `draw_count` × `quantity_count` exceeds `MAX_DRAW_CELLS`."""
    enforce_limit(
        draw_count * quantity_count,
        MAX_DRAW_CELLS,
        f"values to hold ({draw_count:,} draws × {quantity_count:,} quantities)",
        "Ask for fewer draws or fewer quantities.",
    )
