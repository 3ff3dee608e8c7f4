"""The parts of a sandwich covariance, and inverses of matrices that may be singular."""

import numpy as np

from fedadmm.arrays import Floats, Ints, inner
from fedadmm.kernels.dense import apply, invert
from fedadmm.posterior.moments import products
from fedadmm.problem.task import Task

_NEGLIGIBLE = 1e-10  # an eigenvalue below this, once the diagonal is scaled to 1, counts as zero


def row_gradients(task: Task, theta: Floats) -> Floats:
    """(N, p): the gradient ψ of each own row's loss, at its device's coefficients."""
    risk = task.by_row
    scores = risk.loss.derivative(risk.predictors(theta), risk.targets)
    return scores if task.model.vector_target else task.rows.x * scores[:, None]


def meat(task: Task, theta: Floats, weights: Floats | None = None) -> Floats:
    """Each own device's Σ weight·ψψᵀ."""
    return products(task.rows, row_gradients(task, theta), weights)


def _jitter(matrices: Floats) -> Floats:
    diagonal = np.einsum("ujj->uj", matrices)
    return _NEGLIGIBLE * np.where(diagonal > 1e-290, diagonal, 1.0)


def inverses(matrices: Floats) -> Floats:
    """Generalized inverses, good for vectors in the range of their matrices."""
    return invert(np.ascontiguousarray(matrices), _jitter(matrices))


def ranks(matrices: Floats) -> Ints:
    nullity = inner(np.einsum("ujj->uj", inverses(matrices)), _jitter(matrices))
    return np.asarray(matrices.shape[1] - np.rint(nullity), np.int64)


def inverse_forms(matrices: Floats, vectors: Floats) -> Floats:
    """vᵀA⁻v for each matrix A and vector v."""
    return inner(vectors, apply(inverses(matrices), vectors))
