"""Baselines: each device alone, and all rows pooled, exactly or by FedAvg. All is collective."""

from dataclasses import replace

import numpy as np

from fedadmm.admm.nodes.sgd import SgdStep
from fedadmm.admm.presence import Presence, round_state
from fedadmm.arrays import Columns, Flags, Floats, Ints
from fedadmm.errors import InputError, Notes, RunError, some
from fedadmm.inference.diagnostics import parameter_variance, smoothness
from fedadmm.kernels.streams import stream_keys
from fedadmm.model.estimate import Estimate, Status
from fedadmm.model.risk import Batch
from fedadmm.model.side_inputs import Attendance, SideInputs
from fedadmm.options.fit import FedAvgOptions, FitOptions
from fedadmm.problem.existence import has_local_minimisers, require_minimiser
from fedadmm.problem.fits import device_terms, local_fits, minimize_terms, null_fit, pooled_fit
from fedadmm.problem.newton import ranks
from fedadmm.problem.objective import Objective
from fedadmm.problem.smooth import Pooled
from fedadmm.problem.task import Task
from fedadmm.tuning import Scales, Search, Setting, Split, on_grid

ROUNDS = 1000
_NEAR = 1e-3  # a larger relative excess over the exact pooled fit earns a warning


def plain_objective(options: FitOptions) -> Objective:
    """The terms on each device. Unless the user chose, rows count alike in a pooled model."""
    if options.l1 == "auto":
        raise InputError("--l1 auto belongs to --method fusion. Give a number for --l1.")
    given, pooled = Objective.of(options), options.method in ("global", "fedavg", "mixed")
    weighting = options.weighting or ("sample" if pooled else "device")
    return Objective(ridge=given.ridge, l1=given.l1, pull=given.pull, weighting=weighting)


def fit_local(task: Task, objective: Objective, notes: Notes) -> Estimate:
    """θ_u = argmin M_u, with the objective's ridge, l1 and pull."""
    require_minimiser(task, objective)
    minimum, filled = local_fits(task, objective), task.sizes > 0
    if empty := task.names_where(~filled):
        notes.say(f"Devices without rows get the pooled fit: {some(empty)}.")
    if not objective.l1:
        hessians = device_terms(task, objective).hessians(minimum.theta)
        warn_undetermined(task, filled & (ranks(hessians) < task.p), notes)
    estimate = Estimate(minimum.theta, objective=value_at(task, objective, minimum.theta))
    return judged(task, estimate, minimum.converged, notes)


def fit_global(task: Task, objective: Objective, notes: Notes) -> Estimate:
    """One θ = argmin Σ c_u·M_u for all devices, by Newton rounds."""
    require_pooled_minimiser(task, objective)
    objective = replace(objective, pull=0.0)  # toward its own minimiser, it would not move that
    terms, l1 = device_terms(task, objective), np.where(task.slopes, objective.l1, 0.0)
    minimum = minimize_terms(terms, null_fit(task)[None], l1, task.world)
    pooled = Pooled(task.world, terms)
    if not objective.l1 and ranks(pooled.hessians(minimum.theta))[0] < task.p:
        notes.warn(
            "The predictors are collinear, so these coefficients are one answer among many. "
            "Drop a predictor, or add a --ridge."
        )
    theta = task.everywhere(minimum.theta[0])
    estimate = Estimate(theta, rounds=minimum.steps, objective=value_at(task, objective, theta))
    return judged(task, estimate, np.repeat(minimum.converged, len(theta)), notes)


def ridge_search(task: Task, options: FitOptions) -> Search:
    """One ridge for all local fits; under the other methods, the best for the exact pooled fit."""
    require_pooled_minimiser(task, Objective(ridge=1.0))
    objective, alone = replace(plain_objective(options), ridge=1.0), options.method == "local"

    def fit(split: Split, setting: Setting) -> Floats:
        tried = replace(replace(objective, **setting), ridge=split.scaled(setting["ridge"]))
        train = split.train
        return local_fits(train, tried).theta if alone else global_theta(train, tried)

    search = Search(task, options, fit)
    guess = {"ridge": on_grid(search.scales.ridge * (task.filled if alone else 1))}
    search.begin(guess | (weak_pull(task, objective, options, search) if alone else {}))
    search.descend(["ridge"])
    return search


def weak_pull(task: Task, objective: Objective, options: FitOptions, search: Search) -> Setting:
    """If the user set no pull, and some device would run off without, on all rows or in a fold."""
    tasks = [task] + [split.train for split in search.folds]
    if options.pull is None and not all(has_local_minimisers(one, objective) for one in tasks):
        return {"pull": search.scales.weak}
    return {}


def heterogeneity(
    task: Task, given: Objective, ranking: Ints | None, notes: Notes
) -> dict[str, float | None]:
    """Γ and R of the local fits, and with a `ranking` β and C.

    Γ = min Σ_u M_u(θ)/V − Σ_u min M_u/V is what one shared model loses on the training rows.
    """
    if (objective := determining(task, given)) is not given:
        notes.warn(
            "Some devices have no finite, unique fit of their own, so the diagnostics are those of "
            f"local fits with a ridge of {objective.ridge:g} and a pull of {objective.pull:g}."
        )
    theta, shared = local_fits(task, objective).theta, global_theta(task, objective)
    gamma = max(value_at(task, objective, shared) - value_at(task, objective, theta), 0.0)
    theta, filled = task.federation.allgather(theta), task.federation.allgather(task.sizes > 0)
    found: dict[str, float | None] = {"gamma": gamma, "r": parameter_variance(theta[filled])}
    if ranking is not None:
        among = np.where((ranking >= 0) & filled[ranking] & filled[:, None], ranking, -1)
        among[:, 0] = ranking[:, 0]
        beta, constant = smoothness(theta, among)
        found |= {"beta": beta if beta < np.inf else None, "constant": constant}
    return found


def determining(task: Task, objective: Objective) -> Objective:
    """With a ridge and a weak pull, if some device's own fit is not finite and unique without."""
    undetermined = task.world.max(undetermined_alone(task, objective).any())
    if not undetermined and has_local_minimisers(task, objective):
        return objective
    scales = Scales(task)
    ridge = objective.ridge or on_grid(scales.ridge * task.filled)
    return replace(objective, ridge=ridge, pull=scales.weak)


def global_theta(task: Task, objective: Objective) -> Floats:
    return task.everywhere(pooled_fit(task, objective))


def value_at(task: Task, objective: Objective, theta: Floats) -> float:
    """F without any edges."""
    terms = device_terms(task, objective)
    own = terms.evaluate(theta)[0].sum() + terms.share @ l1_terms(task, objective, theta)
    return float(task.world.sum(own))


def l1_terms(task: Task, objective: Objective, theta: Floats) -> Floats:
    return np.abs(theta) @ np.where(task.slopes, objective.l1, 0.0)


def require_pooled_minimiser(task: Task, objective: Objective) -> None:
    """Under a pull, a device runs off only if the pooled fit does."""
    require_minimiser(task, replace(objective, pull=1.0))


def undetermined_alone(task: Task, objective: Objective) -> Flags:
    """The own devices that have rows, but too few or too similar for a unique fit."""
    if objective.ridge or objective.pull:
        return np.zeros(task.count, dtype=bool)
    hessians = task.risk.hessians(np.zeros((task.count, task.p)))
    return (ranks(hessians) < task.p) & (task.sizes > 0)


def warn_undetermined(task: Task, undetermined: Flags, notes: Notes) -> None:
    if names := task.names_where(undetermined):
        notes.warn(
            f"Too few or too similar rows determine the coefficients of {some(names)}, so theirs "
            "are one answer among many. Add a --ridge."
        )


def judged(task: Task, estimate: Estimate, converged: Flags, notes: Notes) -> Estimate:
    """The estimate, marked as stopped short if Newton's method failed on any own device."""
    if names := task.names_where(~converged):
        notes.warn(
            f"Not converged: Newton's method stalled on {some(names)}. Add a --ridge.",
            unconverged=True,
        )
        return replace(estimate, status=Status.ROUND_LIMIT, stopped_short=True)
    return estimate


def fit_fedavg(
    task: Task, objective: Objective, options: FitOptions, side: SideInputs, notes: Notes
) -> Estimate:
    """Devices take a few gradient steps from the shared model, and their moves are averaged."""
    require_pooled_minimiser(task, objective)
    server, limit = Server(task, objective, options, side.attendance), options.rounds or ROUNDS
    start = server.measure()
    trace: list[tuple[int, float, float, float, int]] = []
    for number in range(1, limit + 1):
        with np.errstate(over="ignore", invalid="ignore"):
            step, present = server.advance()
            value, slope = server.measure()
        if not abs(value) < 1e100 * (1 + abs(start[0])):
            raise RunError(f"FedAvg diverged in round {number}. Give a smaller --step.")
        trace.append((number, value, slope / (start[1] or 1.0), step, present))
        if converged := trace[-1][2] <= options.tol:
            break
    if not converged:
        server.presence.caution(notes)
    least = float(server.pooled.evaluate(pooled_fit(task, objective)[None])[0][0])
    excess = max(value - least, 0.0)
    if excess > _NEAR * max(start[0] - least, 1e-3 * abs(least)):
        notes.warn(
            f"FedAvg's objective is still {excess:.3g} above the {least:.6g} of the exact pooled "
            "fit. Give more --rounds, or use --method global.",
            unconverged=True,
        )
    names = "round", "objective", "residual", "step", "present"
    table: Columns = dict(zip(names, map(np.array, zip(*trace, strict=True)), strict=True))
    return Estimate(
        task.everywhere(server.theta),
        Status.CONVERGED if converged else Status.ROUND_LIMIT,
        number,
        value,
        tables={"trace": table},
        chosen={"rounds": limit, "local_steps": server.local_steps},
        details={"excess_objective": excess},
    )


class Server:
    """Every rank holds the shared model, and a round is one sum over ranks."""

    def __init__(
        self, task: Task, objective: Objective, options: FitOptions, attendance: Attendance | None
    ) -> None:
        self.task, self.options = task, options
        terms = device_terms(task, replace(objective, pull=0.0))
        self.pooled, self.theta = Pooled(task.world, terms), null_fit(task)
        self.presence = Presence(task, attendance, replace(options, absence="idle"), options.seed)
        self.keys = stream_keys(options.seed, "fedavg", task.federation.devices)
        self.steps, self.local_steps = 0, options.local_steps or FedAvgOptions.local_steps
        self.who = self.presence.everyone
        stated = task.model.smoothness
        self.smoothness = (stated or _smoothness(task, options.batch_size)) + objective.ridge
        # Local steps drift, and samples are noisy: either error goes only with a falling step.
        plain = self.local_steps == 1 and not options.batch_size and attendance is None
        self.decay = 0.0 if plain or stated else self._convexity() / 4

    def measure(self) -> tuple[float, float]:
        """The pooled objective, and the length of its gradient."""
        values, gradients = self.pooled.evaluate(self.theta[None])
        return self.task.world.broadcast((float(values[0]), float(np.linalg.norm(gradients))))

    def advance(self) -> tuple[float, int]:
        """One round. Returns its step size and the number of devices present."""
        options, presence, local = self.options, self.presence, self.task.everywhere(self.theta)
        self.who = who = presence.next(
            lambda: round_state(self.task, presence.round, local.copy(), self.who)
        )
        step = self.descend(local)
        weight = self.pooled.parts.share * who.gain
        own = np.append(weight @ (local - self.theta), [weight.sum(), who.present.sum()])
        *move, total, present = self.task.world.sum(own)
        if options.ipw != "off":
            # Weights of 1/π sum to 1 only on average. They are cut only where they could overshoot.
            total = max(1.0, total * min(1.0, self.local_steps * step * self.smoothness))
        self.theta = self.theta + np.array(move) / (total or 1.0)
        return step, int(present)

    def descend(self, local: Floats) -> float:
        """One round's local steps, in place. Returns their size."""
        slowing = np.sqrt(1 + self.steps / 1000) if self.task.model.smoothness else 1.0  # as in sgd
        step = self.options.step or 1 / (self.smoothness * slowing + self.decay * self.steps)
        for _ in range(self.local_steps):
            self.steps += 1
            local -= step * self._gradients(local, self.who.present)
        return step

    def _gradients(self, theta: Floats, present: Flags) -> Floats:
        risk, batch = self.task.risk, self.options.batch_size
        gradients = self.pooled.parts.shrinkage(theta) * present[:, None]
        if batch:
            drawn = Batch(self.keys, self.steps, batch, present)
            return gradients + risk.batch_gradients(theta, drawn)
        gradients[present] += risk.evaluate(theta[present], np.flatnonzero(present))[1]
        return gradients

    def _convexity(self) -> float:
        """μ: the least curvature of the pooled risk at the start, collinear directions aside."""
        values = np.linalg.eigvalsh(self.pooled.hessians(self.theta[None])[0])
        return float(values[values >= 1e-9 * values[-1]].min(initial=self.smoothness))


def fit_network(
    task: Task, objective: Objective, options: FitOptions, side: SideInputs
) -> Estimate:
    """Without Hessians, the global fit is FedAvg with one local step, and the local one FedAvg
    without its average. As in `sgd`, the answer is an average over the rounds. Collective.
    """
    averaged = options.method == "fedavg"
    steps, batch = options.local_steps if averaged else 1, options.batch_size or 10
    limit = options.rounds or (ROUNDS if averaged else SgdStep.default_rounds)
    options = replace(options, local_steps=steps, batch_size=batch)
    server = Server(task, objective, options, side.attendance if averaged else None)
    theta, answer = task.everywhere(server.theta), task.everywhere(server.theta)
    for number in range(1, limit + 1):
        if options.method == "local":
            server.descend(theta)
        else:
            server.advance()
            theta[:] = server.theta
        answer += 4 / (number + 3) * (theta - answer)
    value = float(task.world.sum(server.pooled.parts.evaluate(answer)[0].sum()))
    if not np.isfinite(value):
        raise RunError("The training diverged. Give a smaller learning_rate.")
    chosen = {"rounds": limit, "local_steps": server.local_steps, "batch_size": batch}
    return Estimate(answer, Status.ROUND_LIMIT, limit, value, chosen=chosen)


def _smoothness(task: Task, batch: int | None) -> float:
    """L: the largest curvature that any device's step can meet."""
    if task.model.vector_target:
        return 1.0
    risk = task.risk
    if task.model.linear_predictor:
        bounds = risk.bounding_hessians(task.by_row.loss.curvature_bound(task.rows.y))
    else:
        bounds = risk.hessians(task.everywhere(null_fit(task)))
    largest = np.linalg.eigvalsh(bounds)[:, -1]
    if batch:
        largest += np.einsum("ujj->u", bounds) / batch * (task.sizes > batch)
    return float(task.world.max(largest.max(initial=0.0))) or 1.0
