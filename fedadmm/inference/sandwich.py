"""The parts of a sandwich covariance, and inverses of matrices that may be singular."""

from fedadmm.arrays import Floats
from fedadmm.posterior.moments import products
from fedadmm.problem.task import Task


def row_gradients(task: Task, theta: Floats) -> Floats:
    """(N, p): the gradient ψ of each own row's loss, at its device's coefficients."""
    risk = task.by_row
    scores = risk.loss.derivative(risk.predictors(theta), risk.targets)
    return scores if task.model.vector_target else task.rows.x * scores[:, None]


def meat(task: Task, theta: Floats, weights: Floats | None = None) -> Floats:
    """Each own device's Σ weight·ψψᵀ."""
    return products(task.rows, row_gradients(task, theta), weights)
