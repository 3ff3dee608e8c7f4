"""What `model=` takes: the traits of every model, and `Risk`, the general way to define one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fedadmm.arrays import Flags, Floats
from fedadmm.errors import InputError


class Parameters(NamedTuple):
    names: tuple[str, ...]
    slopes: Flags
    """Those that the ridge and the l1 term act on. The others are intercepts."""


class Measure(NamedTuple):
    """A held-out loss as the field reports it: `factor` times the risk above a perfect fit's."""

    name: str
    factor: float = 1.0


class Model:
    """What a device fits. Other code reads these traits, and never asks which model it has."""

    vector_target = False
    """There are no predictors: a row is an observed vector, and θ is its centre."""
    linear_predictor = False
    """The risk is a mean of ℓ(xᵀθ + offset, y): the model is a `Loss`."""
    regression = False
    """x enters through linear combinations: it may be standardized, and gain an intercept."""
    multiclass = False
    """The response is one of several classes, and θ has a block of coefficients for each."""
    censored = False
    """The response is a time that ended in an event or was censored. There is no intercept."""
    kinked = False
    """The risk has kinks: its gradient is a subgradient, and its Hessian a stand-in."""
    binary = False
    """The response is 0 or 1."""
    classifies = False
    """A `Risk` whose `predict` gives a column with the probability of each class 0, 1, ..."""
    counts = False
    """The response is a count."""
    likelihood = False
    """The risk is a mean negative log-likelihood, up to the dispersion."""
    free_dispersion = True
    """The variance of the noise is to be estimated, and does not follow from the mean."""
    score_variance = 1.0
    """What the model itself makes of the dispersion, where it is not free."""
    typical_sparsity = 1.0
    """One over the mean curvature of a `robust` loss, for when no row can tell."""
    ratio_name: str | None = None
    """What e^coefficient is called, if it has a meaning."""
    minibatches = False
    """The risk is a mean over rows, so that its gradient on a sample of them is unbiased."""
    smoothness: float | None = None
    """L, if the model gives it in place of Hessians: `sgd` then starts with steps of 1/L, and
    nothing of size p×p is built."""
    settings: Mapping[str, float] = {}
    """The values in force of the options that belong to this model."""

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def quadratic(self) -> bool:
        """Whether the risk is quadratic in θ, so that its Hessian is taken once."""
        return False

    @property
    def robust(self) -> bool:
        """Whether it is a loss whose curvature is not the variance of its derivative."""
        return self.linear_predictor and (self.kinked or not self.likelihood)

    @property
    def measure(self) -> Measure:
        return Measure(f"{self.name} loss")

    @property
    def score_name(self) -> str | None:
        """What the field reports besides the loss, as `Risks.score_terms` measures it."""
        classifies = self.regression and (self.binary or self.multiclass)
        return "concordance" if self.censored else "accuracy" if classifies else None

    def predictions(self, eta: Floats) -> Floats:
        """What a regression predicts at these linear predictors."""
        return eta

    def parameters(self, features: tuple[str, ...], intercept: bool) -> Parameters:
        """One for each column of the design, where an intercept comes first."""
        names = ("intercept",) * intercept + features
        return Parameters(names, np.arange(len(names)) >= intercept)

    def adapted(self, options: Any) -> Any:
        """The options of a fit, with those filled in that the model itself decides."""
        return options

    def terms(self, columns: tuple[str, ...]) -> tuple[str, ...]:
        """For each parameter, the name of the predictor that it multiplies."""
        return columns

    def objection(self, y: Floats) -> str | None:
        """Why these responses cannot be fitted, if they cannot."""
        return None

    def saturated(self, y: Floats) -> Floats:
        """Each row's loss under a perfect prediction."""
        return np.zeros_like(y)

    def require(self, trait: bool, user: str, need: str, remedy: str = "Drop it") -> None:
        if not trait:
            raise InputError(f"{user} needs {need}, which the model {self.name} lacks. {remedy}.")


class Risk(Model, ABC):
    """M(θ): what one device minimises, a smooth convex function of θ given its own rows.

    A new risk needs `size`, `value` and `gradient`. They get the device's predictors `X` as given,
    without an intercept or standardization, and at least one row. If the fit has offsets or row
    weights, these come as the keywords `offset` and `weight`, the weights with mean 1.
    """

    hessian: Callable[..., Floats] | None = None
    """``hessian(theta, X, y)``: ∇²M(θ). Without it, differences of the gradient stand in."""

    @abstractmethod
    def size(self, predictors: int) -> int:
        """The number of parameters, when `X` has so many columns."""

    @abstractmethod
    def value(self, theta: Floats, X: Floats, y: Floats) -> float:
        """M(θ), on the scale of a mean over the rows."""

    @abstractmethod
    def gradient(self, theta: Floats, X: Floats, y: Floats) -> Floats:
        """∇M(θ), of the shape of θ."""

    def batch_gradient(self, theta: Floats, X: Floats, y: Floats, seed: int, **more: Any) -> Floats:
        """For a stochastic step. Whatever else is random in it must follow from the `seed`."""
        return self.gradient(theta, X, y, **more)

    def agree(self, broadcast: Callable[[Any], Any]) -> None:
        """Before a fit on several ranks: take from the root what each may have drawn for itself."""

    def start(self, size: int) -> Floats:
        """A θ with a finite risk on every device, where the solvers begin."""
        return np.zeros(size)

    def predict(self, theta: Floats, X: Floats) -> Floats:
        """The prediction for each row of `X`."""
        raise InputError(f"The model {self.name} cannot predict. Give it predict(theta, X).")

    def parameters(self, features: tuple[str, ...], intercept: bool) -> Parameters:
        size = self.size(len(features))
        if not isinstance(size, int | np.integer) or size < 1:
            raise InputError(f"{type(self).__name__}.size gave {size!r}; return 1 or more.")
        return Parameters(tuple(f"theta{j}" for j in range(size)), np.ones(size, dtype=bool))
