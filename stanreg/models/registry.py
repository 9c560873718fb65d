"""The registry of model classes."""

from stanreg.design.model_data import ModelData
from stanreg.distributions.resolved_priors import ResolvedPriors
from stanreg.models.base import Model
from stanreg.models.custom_program import CustomProgramModel
from stanreg.models.group_program import GroupProgramModel
from stanreg.models.linear import LinearModel
from stanreg.models.mixed.model import MixedModel
from stanreg.models.sparse.model import SparseMixedModel
from stanreg.utils.exceptions import StanregError

# `create_model` uses the first class whose `supports` returns True.
MODEL_CLASSES: tuple[type[Model], ...] = (
    LinearModel,
    CustomProgramModel,
    GroupProgramModel,
    SparseMixedModel,
    MixedModel,
)


def create_model(
    model_data: ModelData, priors: ResolvedPriors, method: str, program: str | None
) -> Model:
    """Create the model that samples these data and priors by `method` and `program`."""
    for model_class in MODEL_CLASSES:
        if (model := model_class(model_data, priors, program)).supports(method):
            return model
    raise StanregError(
        'method="gibbs" cannot fit group terms, smooths, a variance formula or non-normal '
        "errors. Use the default NUTS."
    )
