"""The sums by which a summary says how far its rows can be trusted: see posterior/moments.py."""

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.exchange.design import Setup
from fedadmm.posterior.dependence import Dependence, candidates
from fedadmm.posterior.moments import Moments

Sums = dict[str, Floats]
_MATRICES = ("null", "information", "variances", "expected", "observed", "influence")
NUMBERS = ("ratio", "freedom", "blocks", "tails", "sorted")


def shapes_of(setup: Setup, p: int) -> dict[str, tuple[int, ...]]:
    columns = 1 if setup.built.linear_predictor else p  # of the residuals
    along = {"serial": (2, columns), "profile": (len(candidates(setup.kind or "order")), columns)}
    return (
        dict.fromkeys(_MATRICES, (p, p)) | dict.fromkeys(NUMBERS, ()) | along | {"gradients": (p,)}
    )


def sums_of(moments: Moments, null: Moments, dependence: Dependence | None) -> Sums:
    """Of one site. A matrix that could show single rows gives way to the model's."""
    model, both = moments.risk.model, (moments.scores(dependence), moments.scatter(dependence))
    sums = {
        name: np.ravel(one)[0] if name in NUMBERS else one[0]
        for part in both
        for name, one in part._asdict().items()
    }
    sums["null"] = null.scores(None).information[0]
    if dependence:
        if sums["blocks"] < moments.risk.p:  # or two matrices would give each block's gradient
            sums["influence"] *= 0
    elif model.vector_target:
        sums |= {name: np.diag(np.diag(sums[name])) for name in ("observed", "influence")}
    elif not (model.linear_predictor and np.allclose(sums["expected"], sums["variances"])):
        sums |= as_modelled(sums["variances"], sums["ratio"], sums["freedom"])
    return {name: (one + one.T) / 2 for name, one in sums.items()} | {
        "serial": moments.serial_correlation()[0].round(3),
        "profile": moments.profile(moments.kind or "order")[0].round(3),
        # The counts of steps up and down would give the first and last rows of a binary column.
        "sorted": np.array(1.0 * moments.is_sorted(np.asarray)),
    }


def as_modelled(variances: Floats, ratio: Floats, freedom: Floats) -> Sums:
    expected = variances * (freedom > 0)
    return {"observed": ratio * expected, "expected": expected, "influence": 0 * expected}


def anchored(matrix: Floats, setup: Setup) -> Floats:
    """With the slight curvature that `MultinomialRisks.hessians` adds where classes shift alike."""
    if not setup.built.multiclass:
        return matrix
    count = len(setup.classes or ())
    typical = np.diag(matrix).reshape(count, -1).mean(axis=0)
    return matrix + np.kron(np.full((count, count), 1e-4 / count), np.diag(typical))


def placed(sums: Sums, setup: Setup, matrix: Floats, step: Floats) -> Sums:
    """For the common θ, at a `step` from the site's point; its coefficients are ``matrix @ θ``."""
    moved = {name: matrix.T @ sums[name] @ matrix for name in _MATRICES}
    moved |= {name: anchored(moved[name], setup) for name in _MATRICES[:4]}
    if setup.built.multiclass:  # as `Moments.scatter` does
        moved["observed"] += moved["expected"] - matrix.T @ sums["expected"] @ matrix
    moved["gradients"] = (sums["gradients"] + sums["information"] @ step) @ matrix
    if not setup.built.linear_predictor:  # a column of residuals for each coefficient
        shares = matrix**2 / np.maximum(np.square(matrix).sum(axis=0), 1e-300)
        moved |= {name: sums[name] @ shares for name in ("serial", "profile")}
    return sums | moved
