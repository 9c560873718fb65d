"""The error distributions that `errors=` accepts."""

from typing import Any

from stanreg.distributions.error_distribution import ErrorDistribution, NormalErrors
from stanreg.distributions.student_errors import Student
from stanreg.utils.validation import validate_choice

ERROR_DISTRIBUTIONS = {errors.kind: errors for errors in (NormalErrors(), Student())}


def resolve_errors(errors: Any) -> ErrorDistribution:
    """Convert the `errors=` argument, a name or an instance, to a distribution."""
    if isinstance(errors, ErrorDistribution):
        return errors
    return ERROR_DISTRIBUTIONS[validate_choice("errors", errors, ERROR_DISTRIBUTIONS)]
