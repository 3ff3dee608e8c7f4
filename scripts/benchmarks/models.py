"""The multinomial and quantile models beside CVXPY, from the arrays to the coefficients.

Every solver is timed at the loosest of the tolerances 1e-2, 1e-3, ... that brings F within a
relative 1e-5 of the least that any found. The time is that of the processor.
"""

import time
from collections.abc import Callable
from functools import partial

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.special import logsumexp

from fedadmm import NetworkFusion
from fedadmm.arrays import Floats

DEVICES, ROWS, PREDICTORS, GROUPS, CLASSES = 50, 200, 10, 5, 5
ACCURACY = 1e-5
Solver = Callable[[float], Floats]


class Problem:
    """Five groups of devices, joined with chance 0.5 within a group and 0.03 between groups."""

    def __init__(self, model: str, lam: float) -> None:
        rng, self.model, self.lam = np.random.default_rng(0), model, lam
        self.width = CLASSES if model == "multinomial" else 1
        self.device, group = np.repeat(np.arange(DEVICES), ROWS), np.arange(DEVICES) % GROUPS
        self.x = rng.normal(size=(DEVICES * ROWS, PREDICTORS))
        truth = rng.normal(0, 0.4, (GROUPS, PREDICTORS, self.width))
        eta = np.einsum("ij,ijk->ik", self.x, truth[group[self.device]])
        if model == "multinomial":
            self.y = (eta + rng.gumbel(size=eta.shape)).argmax(axis=1)
        else:
            self.y = eta[:, 0] + rng.standard_t(3, len(eta))
        chance = np.where(group[:, None] == group, 0.5, 0.03)
        self.edges = np.argwhere(np.triu(rng.random(chance.shape) < chance, 1))
        blocks = np.split(np.column_stack([np.ones(len(eta)), self.x]), DEVICES)
        self.design = sparse.block_diag(blocks, format="csr")

    def objective(self, theta: Floats) -> float:
        """θ has a row for each device and term, and a column for each class."""
        eta, flat = self.design @ theta, theta.reshape(DEVICES, -1)
        if self.model == "multinomial":
            losses = logsumexp(eta, axis=1) - eta[np.arange(len(eta)), self.y]
        else:
            losses = np.abs(self.y - eta[:, 0]) / 2
        gaps = np.linalg.norm(flat[self.edges[:, 0]] - flat[self.edges[:, 1]], axis=1)
        return float(losses.mean() + self.lam * gaps.sum())

    def with_fedadmm(self, tol: float) -> Floats:
        fit = NetworkFusion(model=self.model, lam=self.lam, standardize=False, tol=tol)
        fit.fit(self.x, self.y, devices=self.device, graph=self.edges)
        theta = np.concatenate([fit.intercept_[..., None], fit.coef_], axis=-1)
        return np.reshape(theta.reshape(DEVICES, self.width, -1).swapaxes(1, 2), (-1, self.width))

    def with_cvxpy(self, solver: str, tol: float) -> Floats:
        theta = cp.Variable((self.design.shape[1], self.width))
        eta, flat = self.design @ theta, cp.reshape(theta, (DEVICES, -1), order="C")
        if self.model == "multinomial":
            seen = self.design.T @ np.eye(CLASSES)[self.y]
            loss = cp.sum(cp.log_sum_exp(eta, axis=1)) - cp.sum(cp.multiply(seen, theta))
        else:
            loss = cp.norm1(self.y - eta[:, 0]) / 2
        gaps = cp.norm(flat[self.edges[:, 0]] - flat[self.edges[:, 1]], 2, axis=1)
        problem = cp.Problem(cp.Minimize(loss + len(self.y) * self.lam * cp.sum(gaps)))
        if solver == "SCS":
            problem.solve(solver, eps_abs=tol, eps_rel=tol, time_limit_secs=120)
        else:
            problem.solve(solver, tol_gap_abs=tol, tol_gap_rel=tol, tol_feas=tol, max_threads=1)
        return np.asarray(theta.value)


def models() -> None:
    print(
        "| Model | λ | Fastest peer | Its time | fedadmm | Ratio | At the default --tol | Ratio |"
    )
    print("|---|--:|---|--:|--:|--:|--:|--:|")
    for model in ("multinomial", "quantile"):
        for lam in (1e-4, 1e-3):
            print(_row(Problem(model, lam)), flush=True)


def _row(problem: Problem) -> str:
    least = problem.objective(problem.with_fedadmm(1e-10))
    peers = {"Clarabel": "CLARABEL", "SCS": "SCS"}
    times = {
        n: _to_accuracy(problem, partial(problem.with_cvxpy, s), least) for n, s in peers.items()
    }
    peer = min(times, key=times.__getitem__)
    ours = _to_accuracy(problem, problem.with_fedadmm, least), _timed(problem.with_fedadmm, 1e-8)[1]
    cells = " | ".join(f"{1e3 * t:,.0f} ms | {times[peer] / t:,.1f}×" for t in ours)
    return f"| {problem.model} | {problem.lam:g} | {peer} | {times[peer]:.2f} s | {cells} |"


def _to_accuracy(problem: Problem, solver: Solver, least: float) -> float:
    for digits in range(2, 9):
        try:
            theta, seconds = _timed(solver, 10.0**-digits)
        except cp.SolverError:
            break
        excess = problem.objective(theta) / least - 1
        assert excess > -1e-8, "a peer found a lower F than fedadmm"
        if excess <= ACCURACY:
            return seconds
    return np.inf


def _timed(solver: Solver, tol: float) -> tuple[Floats, float]:
    """The best of up to five runs, as many as begin within a second."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 1:
        began = time.process_time()
        theta = solver(tol)
        times.append(time.process_time() - began)
    return theta, min(times)


if __name__ == "__main__":
    models()
