"""The models by the names that --model takes, and the risks that evaluate each."""

from collections.abc import Sequence

from fedadmm.errors import InputError
from fedadmm.model.base import Model, Risk
from fedadmm.model.cox import Cox, CoxRisks
from fedadmm.model.losses import LOSSES, Loss, Mean, NegativeBinomial
from fedadmm.model.multinomial import Multinomial, MultinomialRisks
from fedadmm.model.quantile import Quantile, QuantileRisks
from fedadmm.model.risk import CustomRisks, LossRisks, MeanRisks, RegressionRisks, Risks
from fedadmm.model.rows import Rows

_KINDS: list[type[Model]] = [*LOSSES.values(), NegativeBinomial, Multinomial, Cox, Quantile]
MODELS = {kind().name: kind for kind in _KINDS}
_RISKS: dict[type, type[RegressionRisks]] = {
    Multinomial: MultinomialRisks,
    Cox: CoxRisks,
    Quantile: QuantileRisks,
    Mean: MeanRisks,
    Loss: LossRisks,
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
    if isinstance(model, Risk):
        return CustomRisks(rows, model, p)
    risks = next(risks for kind, risks in _RISKS.items() if isinstance(model, kind))
    return risks(rows, model, intercept)
