"""FedAvg: devices take a few gradient steps from the shared model, and their moves are averaged."""

from dataclasses import replace

import numpy as np

from fedadmm.admm.nodes.sgd import SgdStep
from fedadmm.admm.presence import Presence, round_state
from fedadmm.arrays import Columns, Flags, Floats
from fedadmm.errors import Notes, RunError
from fedadmm.kernels.streams import stream_keys
from fedadmm.methods.baselines import require_pooled_minimiser
from fedadmm.model.estimate import Estimate, Status
from fedadmm.model.risk import Batch
from fedadmm.model.side_inputs import Attendance, SideInputs
from fedadmm.options.fit import FedAvgOptions, FitOptions
from fedadmm.problem.fits import device_terms, null_fit, pooled_fit
from fedadmm.problem.objective import Objective
from fedadmm.problem.smooth import Pooled
from fedadmm.problem.task import Task

ROUNDS = 1000
_NEAR = 1e-3  # a larger relative excess over the exact pooled fit earns a warning


def fit_fedavg(
    task: Task, objective: Objective, options: FitOptions, side: SideInputs, notes: Notes
) -> Estimate:
    """Collective."""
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
