"""The models by the names that --model takes, and the risks that evaluate each."""

from collections.abc import Sequence

from fedadmm.errors import InputError
from fedadmm.model.base import Model, Risk
from fedadmm.model.cox import Cox, CoxRisks
from fedadmm.model.losses import LOSSES, Loss
from fedadmm.model.multinomial import Multinomial, MultinomialRisks
from fedadmm.model.negbin import NegativeBinomial, NegativeBinomialRisks
from fedadmm.model.quantile import Quantile, QuantileRisks
from fedadmm.model.risk import CustomRisks, LossRisks, MeanRisks, Risks
from fedadmm.model.rows import Rows

MODELS: dict[str, type[Model]] = {
    **LOSSES,
    "negbin": NegativeBinomial,
    "multinomial": Multinomial,
    "cox": Cox,
    "quantile": Quantile,
}


def model_of(model: object, classes: Sequence[str] | None = None) -> Model:
    """The model that the option `model` names or holds, from which to read its traits."""
    if isinstance(model, str) and model in MODELS:
        return Multinomial(classes or ()) if MODELS[model].multiclass else MODELS[model]()
    if not isinstance(model, Loss | Risk):
        raise InputError(
            f"model is {model!r}; give one of {', '.join(MODELS)}, or an instance of a "
            "subclass of fedadmm.Loss or fedadmm.Risk."
        )
    return model


def risks_of(rows: Rows, model: Model, p: int, intercept: bool) -> Risks:
    match model:
        case Multinomial():
            return MultinomialRisks(rows, model, intercept)
        case Cox():
            return CoxRisks(rows, model)
        case NegativeBinomial():
            return NegativeBinomialRisks(rows, model, intercept)
        case Quantile():
            return QuantileRisks(rows, model, intercept)
        case Loss():
            return (MeanRisks if model.vector_target else LossRisks)(rows, model, intercept)
    assert isinstance(model, Risk)
    return CustomRisks(rows, model, p)
