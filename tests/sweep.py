"""Small random problems that mix everything awkward, and a verdict on each fit against CVXPY."""

import warnings
from contextlib import suppress
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np

from fedadmm.errors import InputError
from tests.oracle import Case, Solution, coefficients, solution

ROUNDS = 10_000
GAP = 1e-6
"""A `converged` is false if some part of F can be lowered by this share of its own size."""


@dataclass
class Trial:
    """CVXPY gets `case` as it stands, and fedadmm the same problem with responses in `unit`s,
    and `level` added to them."""

    case: Case
    options: dict
    unit: float
    level: float = 0.0

    def fit(self, **more):
        case, options, unit = self.case, dict(self.options), self.unit
        for name in ("l1", "huber_delta") + ("lam",) * (options["penalty"] != "squared"):
            if name in options:
                options[name] *= unit
        scaled = "x" if options["model"] == "mean" else "y"
        case = replace(case, **{scaled: getattr(case, scaled) * unit + self.level})
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            return case.fit(**options | {"rounds": ROUNDS} | more)

    def reference(self):
        """CVXPY's solution, or None where it fails."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                found = solution(self.case, **self.options, scaling=self._odd_scaling())
            except (cp.SolverError, AttributeError, TypeError):  # the last two: no value was set
                return None
        return None if found.theta is None else found

    def _odd_scaling(self):
        """Devices in other units are left out of the standardization, which is then the fit's."""
        with suppress(InputError):
            fit = self.fit(rounds=1)
            return (
                fit._models.scaling
                if "wholly other scale" in str(fit._record["warnings"])
                else None
            )


def trial(seed):
    """Any model, with rowless nodes, faint edges, loud devices and columns in any units."""
    rng = np.random.default_rng(seed)
    model = str(rng.choice(["linear", "logistic", "poisson", "huber", "mean"]))
    size, p = rng.integers(2, 11), rng.integers(1, 5)
    sizes = rng.choice([0, 1, 3, 12, 40], size, p=[0.15, 0.15, 0.1, 0.35, 0.25])
    sizes[rng.integers(size)] = 20
    case = _rows(rng, model, sizes, p)
    case.edges = _edges(rng, size, [0, 0.5, 4])
    rescaled = model in ("linear", "huber", "mean") and rng.random() < 0.4
    return Trial(case, _options(rng, model, p), 10 ** rng.uniform(-6, 6) if rescaled else 1.0)


def ill_conditioned(seed):
    """A linear problem with one or more of: columns collinear to 1e-6, devices' predictors on
    scales from 0.01 to 100, and responses near 1e6. Most have an l1 term or shared columns."""
    rng = np.random.default_rng([2, seed])
    size, p = rng.integers(2, 13), rng.integers(2, 7)
    sizes = rng.choice([0, 2, 8, 25, 60], size, p=[0.05, 0.15, 0.3, 0.3, 0.2])
    sizes[rng.integers(size)] = 25
    device = np.repeat(np.arange(size), sizes)
    x, faults = rng.normal(size=(len(device), p)), rng.random(3) < 0.3
    faults[rng.integers(3)] = True
    collinear, uneven, high = faults
    if collinear:
        first, second = rng.choice(p, 2, replace=False)
        x[:, second] = x[:, first] + rng.choice([1e-6, 1e-6, 1e-4, 1e-2]) * x[:, second]
    if uneven:
        x *= 10 ** rng.uniform(-2, 2, (size, rng.choice([1, p])))[device]
    truth = (rng.normal(size=(3, p + 1)) * (rng.random(p + 1) < 0.7))[rng.integers(3, size=size)]
    y = truth[device, 0] + (x * truth[device, 1:]).sum(axis=1)
    y += rng.choice([0.1, 1]) * rng.normal(size=len(y))
    options = _options(rng, "linear", p) | {"lam": float(10 ** rng.uniform(-4, 1))}
    if rng.random() < 0.5:
        options["l1"] = float(10 ** rng.uniform(-4, -0.5))
    if rng.random() < 0.4 and "free_columns" not in options:
        options["shared_columns"] = [f"x{j}" for j in rng.permutation(p)[: rng.integers(1, p)]]
    case = Case(x, y, device, _edges(rng, size, [0, 0.5]), size)
    if high and options.get("intercept") == "none":
        del options["intercept"]
    return Trial(case, options, 1.0, 1e6 * high)


GENERATORS = {"mixed": trial, "ill-conditioned": ill_conditioned}


def _edges(rng, size, decades):
    pairs = np.column_stack(np.triu_indices(size, 1))
    kept = rng.random(len(pairs)) < rng.choice([0.0, 0.25, 0.5, 1.0])
    kept |= (pairs[:, 1] == pairs[:, 0] + 1) & (rng.random(len(pairs)) < 0.85)
    kept[0] = True
    spread = rng.choice(decades)
    return np.column_stack([pairs[kept], 10 ** rng.uniform(-spread, spread, kept.sum())])


def _rows(rng, model, sizes, p):
    device = np.repeat(np.arange(len(sizes)), sizes)
    x, count = rng.normal(size=(len(device), p)), len(device)
    if p > 1 and rng.random() < 0.25:
        x[:, -1] = x[:, 0] + rng.choice([0, 1e-4, 1e-2]) * x[:, -1]
    truth = rng.normal(0, 0.6, (3, p + 1))[rng.integers(3, size=len(sizes))][device]
    eta, offset = truth[:, 0] + (x * truth[:, 1:]).sum(axis=1), None
    loud = np.where(device == rng.choice(device), rng.choice([1, 1e4], p=[0.9, 0.1]), 1)
    if model == "logistic":
        y = (rng.random(count) < 1 / (1 + np.exp(-eta))) * 1.0
    elif model == "poisson":
        offset = rng.normal(0, 0.5, count) if rng.random() < 0.5 else np.zeros(count)
        y = rng.poisson(np.exp(eta + offset) * rng.choice([1, 30, 1e4]) * loud**0.5) * 1.0
    else:
        y = loud * (eta + rng.choice([0.05, 1]) * rng.standard_t(3, count))
    if model == "mean":
        x = loud[:, None] * (x + truth[:, 1:])
    elif rng.random() < 0.4:
        x = (x + rng.choice([0, 3, 100], p)) * 10 ** rng.uniform(-6, 6, p)
    weight = rng.uniform(0.1, 3, count) if rng.random() < 0.2 else None
    return Case(x, y, device, np.zeros((0, 3)), len(sizes), offset, weight)


def _options(rng, model, p):
    def sometimes(chance, **settings):
        return settings if rng.random() < chance else {}

    def strength(low, high):
        return float(10 ** rng.uniform(low, high))

    options = {"model": model, "penalty": str(rng.choice(["l2", "l2", "l1", "squared"]))}
    options |= {"lam": strength(-6, 2)} | sometimes(0.3, weighting="sample")
    options |= sometimes(0.3, ridge=strength(-4, 0)) | sometimes(0.2, l1=strength(-3, 0))
    options |= sometimes(0.1, pull=strength(-3, 0), ridge=strength(-2, 0))
    if model == "huber":
        options["huber_delta"] = strength(-1.5, 0.5)
    if model != "mean":
        options |= sometimes(0.15, standardize=False)
        options |= sometimes(0.3, intercept=str(rng.choice(["free", "none", "smooth"])))
        if options.get("intercept") == "smooth":
            options["intercept_lam"] = strength(-4, 1)
        if p > 2:
            options |= sometimes(0.15, free_columns=["x0"]) | sometimes(0.15, shared_columns=["x1"])
    return options


def verdict(trial, best, **more):
    """converged, false, short, refused or unchecked; and the number of rounds."""
    try:
        fit = trial.fit(**more)
    except InputError:
        return "refused", 0
    if fit.status_ != "converged":
        return "short", fit.n_iter_
    if best is None:
        return "unchecked", fit.n_iter_
    theta = coefficients(fit).copy()
    theta[:, 0] -= trial.level
    theta = np.linalg.solve(best.to_user_units.T, theta.T / trial.unit).T
    with np.errstate(all="ignore"):
        ours, theirs = (_terms(trial, best, one).sum() for one in (theta, best.theta))
        if "pull" in trial.options and theirs > 1.01 * ours:  # then its pooled fit is in doubt too
            return "unchecked", fit.n_iter_
        return "false" if excess(trial, best, theta) > GAP else "converged", fit.n_iter_


def excess(trial, best: Solution, theta):
    """The largest relative fall of a part of F, each part judged beside its own size.

    The parts are the components and the single devices, moved to CVXPY's answer; and each device,
    moved to a neighbour's.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    size, (u, v) = trial.case.size, trial.case.edges[:, :2].T.astype(int)
    label = connected_components(coo_array((np.ones(len(u)), (u, v)), shape=(size, size)))[1]
    alone, shared = np.eye(size, dtype=bool), _columns(trial, best, "shared_columns")
    moves = [(part, best.theta) for part in [*(label == np.unique(label)[:, None]), *alone]]
    moves += [(alone[a], theta[b]) for a, b in zip(np.r_[u, v], np.r_[v, u], strict=True)]
    # A part that can be brought to zero is judged beside what a small shift would cost it.
    shifted = [theta + 1e-2 * np.outer(sign, 1 + np.abs(theta).max(axis=0)) for sign in alone]
    now, worst = _terms(trial, best, theta), 0.0
    cost = sum(np.abs(_terms(trial, best, one, tangent=theta) - now) for one in shifted)
    for part, target in moves:
        moved, touched = np.where(part[:, None], target, theta), np.r_[part, part[u] | part[v]]
        if np.abs(moved[u] - moved[v])[:, shared].max(initial=0) < 1e-12:
            fall = (now - _terms(trial, best, moved))[touched].sum()
            worst = max(worst, fall / ((now + cost)[touched].sum() + 1e-300))
    return worst


def _terms(trial, best, theta, tangent=None):
    """Each device's term of F above a perfect fit, then each edge's."""
    case, options = trial.case, trial.options
    lead = best.design.shape[1] - case.x.shape[1]
    losses = _losses(trial, best, theta)
    if tangent is not None:  # the shift may be wild in raw units, so it counts for one unit at most
        losses = np.minimum(losses, _losses(trial, best, tangent) + 1e-2)
    own = options.get("ridge", 0) / 2 * np.square(theta[:, lead:]).sum(axis=1)
    own += options.get("l1", 0) * np.abs(theta[:, lead:]).sum(axis=1)
    own += options.get("pull", 0) / 2 * np.square(theta - best.pooled).sum(axis=1)
    devices = np.bincount(case.device, best.row_share * losses, case.size) + best.share * own
    u, v = case.edges[:, :2].T.astype(int)
    apart = _columns(trial, best, "free_columns") + _columns(trial, best, "shared_columns")
    d = np.delete(theta[u] - theta[v], apart + [0] * (lead and "intercept" in options), axis=1)
    squares = np.square(d).sum(axis=1)
    phi = {"l2": np.sqrt(squares), "l1": np.abs(d).sum(axis=1), "squared": squares / 2}
    edges = options["lam"] * phi[options["penalty"]]
    edges += options.get("intercept_lam", 0) / 2 * np.square(theta[u, 0] - theta[v, 0])
    return np.r_[devices, case.edges[:, 2] * edges]


def _losses(trial, best, theta):
    case, model, y = trial.case, trial.options["model"], trial.case.y
    if model == "mean":
        return np.square(theta[case.device] - case.x).sum(axis=1) / 2
    eta = (best.design * theta[case.device]).sum(axis=1)
    if model == "logistic":
        return np.logaddexp(0, (1 - 2 * y) * eta)
    if model == "poisson":
        eta += case.offset - np.log(np.maximum(y, 1))
        return np.where(y > 0, y * (np.expm1(eta) - eta), np.exp(eta))
    near = np.minimum(np.abs(eta - y), trial.options.get("huber_delta", np.inf))
    return near * (np.abs(eta - y) - near / 2)


def _columns(trial, best, option):
    lead = best.design.shape[1] - trial.case.x.shape[1]
    return [lead + int(name[1:]) for name in trial.options.get(option, ())]
