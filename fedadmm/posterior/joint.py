"""One test for all the columns of a factor, a spline or their interaction."""

import numpy as np

from fedadmm.arrays import Columns, Flags, Floats
from fedadmm.posterior import constants
from fedadmm.problem.task import Task


def joint_tests(
    task: Task, mean: Floats, weights: Floats, errors: Floats, freedom: Floats, known: Flags
) -> Columns:
    """Wald's test that a term's average coefficients are all 0, for each term that has several.

    The p-values under the covariances `errors` are averaged with their posterior `weights`.
    """
    from scipy.special import fdtrc

    of_column, rows = np.array(task.whole_terms, object), []
    for label in dict.fromkeys(of_column[task.slopes]):
        if (own := known & (of_column == label)).sum() < 2:
            continue
        blocks = errors[:, own][:, :, own]
        unit = np.einsum("kjj->kj", blocks) ** -0.5
        values, vectors = np.linalg.eigh(blocks * unit[:, :, None] * unit[:, None, :])
        kept = values > constants.COLLINEAR  # the classes' coefficients sum to 0
        scores = np.einsum("kj,kjl->kl", mean[own] * unit, vectors)
        squares, count = (scores**2 / np.where(kept, values, np.inf)).sum(axis=1), kept.sum(axis=1)
        p = weights @ fdtrc(count, freedom[own].min(), squares / count)
        rows.append((label, int(count.max()), float(p)))
    return dict(zip(("term", "df", "p_value"), map(list, zip(*rows, strict=True)), strict=False))
