"""F written out for CVXPY, straight from its definition and with nothing from the package."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np


@dataclass
class Case:
    x: np.ndarray
    y: np.ndarray
    device: np.ndarray
    edges: np.ndarray  # rows of (u, v, weight)
    size: int
    offset: np.ndarray | None = None
    weight: np.ndarray | None = None

    def fit(self, comm=None, **options):
        from scipy.sparse import coo_array

        from fedadmm import NetworkFusion

        u, v, w = self.edges.T
        graph = coo_array((w, (u.astype(int), v.astype(int))), shape=(self.size, self.size))
        y = None if options.get("model") == "mean" else self.y
        return NetworkFusion(**options).fit(
            self.x,
            y,
            devices=self.device,
            graph=graph,
            offset=self.offset,
            sample_weight=self.weight,
            comm=comm,
        )


def draw(model="linear", sizes=(30, 12, 45, 20, 25, 18), p=3, seed=0, pairs=None):
    """Two groups of devices on a weighted ring, with predictors in awkward units."""
    rng = np.random.default_rng(seed)
    size, device = len(sizes), np.repeat(np.arange(len(sizes)), sizes)
    z = rng.normal(size=(len(device), p)) + 0.6 * rng.normal(size=(len(device), 1))
    truth = rng.normal(0, 0.5, (2, p))[(np.arange(size) >= size / 2) * 1][device]
    eta, offset = 0.3 + (z * truth).sum(axis=1), None
    x = z * np.geomspace(0.5, 20, p) + np.arange(p)
    if model == "logistic":
        y = (rng.random(len(eta)) < 1 / (1 + np.exp(-eta))) * 1.0
    elif model == "poisson":
        offset = np.log(rng.uniform(0.5, 4, len(eta)))
        y = rng.poisson(np.exp(eta + offset)) * 1.0
    else:
        y = eta + rng.standard_t(3, len(eta)) * 0.7
    if model == "mean":
        x = truth + z
    pairs = [(u, (u + 1) % size) for u in range(size)] + [(0, 2)] if pairs is None else pairs
    edges = np.column_stack([np.reshape(pairs, (-1, 2)), rng.uniform(0.5, 2, len(pairs))])
    return Case(x, y, device, edges, size, offset)


@dataclass
class Solution:
    """CVXPY's answer, with what is needed to evaluate F elsewhere. θ is in standardized units."""

    value: float
    theta: np.ndarray
    pooled: np.ndarray
    design: np.ndarray
    share: np.ndarray
    row_share: np.ndarray
    to_user_units: np.ndarray


def reference(case, model="linear", **options):
    """The least F, and its minimiser in the user's units with any intercept first."""
    found = solution(case, model, **options)
    return found.value, found.theta @ found.to_user_units


def solution(
    case,
    model="linear",
    lam=0.0,
    penalty="l2",
    ridge=0.0,
    l1=0.0,
    pull=0.0,
    weighting="device",
    intercept="fused",
    intercept_lam=None,
    standardize=True,
    huber_delta=None,
    free_columns=(),
    shared_columns=(),
    scaling=None,
):
    x, y, size = case.x, case.y, case.size
    weight = np.ones(len(x)) if case.weight is None else case.weight
    lead = int(intercept != "none" and model != "mean")
    centre, spread = np.zeros(x.shape[1]), np.ones(x.shape[1])
    if standardize and model != "mean":
        mean = np.average(x, axis=0, weights=weight)
        centre, spread = mean * lead, np.sqrt(np.average((x - mean) ** 2, axis=0, weights=weight))
    centre, spread = (scaling.centre, scaling.scale) if scaling else (centre, spread)
    design = np.column_stack([np.ones((len(x), lead)), (x - centre) / spread])
    mass = np.bincount(case.device, weight, size)
    share = mass / mass.sum() if weighting == "sample" else (mass > 0) / (mass > 0).sum()
    row_share = weight * (share / np.where(mass > 0, mass, 1))[case.device]

    def device_terms(theta):
        if model == "mean":
            losses = cp.sum(cp.square(theta[case.device] - x), axis=1) / 2
        else:
            eta = cp.sum(cp.multiply(design, theta[case.device]), axis=1)
            eta = eta if case.offset is None else eta + case.offset
            losses = {
                "linear": lambda: cp.square(eta - y) / 2,
                "logistic": lambda: cp.logistic(eta) - cp.multiply(y, eta),
                "poisson": lambda: cp.exp(eta) - cp.multiply(y, eta),
                "huber": lambda: cp.huber(eta - y, huber_delta) / 2,
            }[model]()
        total, slopes = row_share @ losses, theta[:, lead:]
        if ridge:
            total += ridge / 2 * share @ cp.sum(cp.square(slopes), axis=1)
        return total + l1 * share @ cp.sum(cp.abs(slopes), axis=1) if l1 else total

    p = design.shape[1]
    theta = cp.Variable((size, p))
    total, constraints = device_terms(theta), []
    pooled = cp.Variable((1, p), value=np.zeros((1, p)))
    if pull:
        _solve(device_terms(np.ones((size, 1)) @ pooled), [])
        total += pull / 2 * share @ cp.sum(cp.square(theta - pooled.value.repeat(size, 0)), axis=1)
    if len(case.edges):
        u, v, w = case.edges.T
        d = theta[u.astype(int)] - theta[v.astype(int)]
        free, shared = (
            [lead + int(n[1:]) for n in names] for names in (free_columns, shared_columns)
        )
        apart = free + shared + [0] * (lead and intercept != "fused")
        fused = d[:, [j for j in range(p) if j not in apart]]
        phi = {
            "l2": lambda: cp.norm(fused, 2, axis=1),
            "l1": lambda: cp.sum(cp.abs(fused), axis=1),
            "squared": lambda: cp.sum(cp.square(fused), axis=1) / 2,
        }[penalty]()
        total += lam * w @ phi
        if intercept == "smooth":
            total += intercept_lam / 2 * w @ cp.square(d[:, 0])
        constraints = [d[:, j] == 0 for j in shared]
    value = _solve(total, constraints)
    units = np.diag(np.r_[[1.0] * lead, 1 / spread])
    units[lead:, :lead] = -(centre / spread)[:, None]
    return Solution(value, theta.value, pooled.value[0], design, share, row_share, units)


def _solve(total, constraints):
    tight = {
        "tol_gap_abs": 1e-12,
        "tol_gap_rel": 1e-12,
        "tol_feas": 1e-12,
        "max_step_fraction": 0.9,
    }
    return cp.Problem(cp.Minimize(total), constraints).solve(cp.CLARABEL, **tight)


def coefficients(fit):
    has_intercept = fit.settings_["intercept"] != "none"
    return np.column_stack([fit.intercept_, fit.coef_]) if has_intercept else fit.coef_
