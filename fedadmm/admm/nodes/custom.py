"""Steps that are written against the public protocols: a `Solver`, or a whole `Algorithm`."""

from typing import Any

import numpy as np

from fedadmm.admm.channels import Delivery
from fedadmm.admm.nodes.base import NodeStep
from fedadmm.admm.nodes.sgd import curvatures
from fedadmm.admm.presence import Participants
from fedadmm.admm.rho import first_rho
from fedadmm.arrays import Flags, Floats, Ints
from fedadmm.errors import InputError
from fedadmm.kernels.sparse import group_sums
from fedadmm.kernels.streams import stream_keys
from fedadmm.model.protocols import Nodes, Solver
from fedadmm.model.risk import Batch
from fedadmm.problem.newton import minimize
from fedadmm.problem.smooth import Regularized


class ChambollePock(Solver):
    """θ ← prox of τf at θ + τ·Σ_v α_uv, and a dual step of σ = ρ/2 at 2θ − θ_old.

    τ = 1/(ρ·largest degree) gives τσ‖D‖² ≤ 1, for the graph's incidence matrix D.
    """

    primal_dual = True

    def step(self, nodes: Nodes) -> Floats:
        tau, duals = 1 / (nodes.largest_weight or 1), nodes.weight * (nodes.target - nodes.theta)
        return nodes.prox(nodes.theta + tau * duals, 1 / tau)


class CustomStep(NodeStep):
    """Runs a `Solver`, to which it is the `Nodes`. The l1 term's link counts as part of f_u."""

    default_rounds, if_slow = 10_000, "change the solver's step"
    exact = adapts_rho = False
    stochastic = weights_absence = True
    solver: Any = None

    def set_up(self) -> None:
        problem, settings = self.problem, self.settings
        self.solver, self.who = self.solver or settings.solver, self.presence.everyone
        self.name, model = type(self.solver).__name__, problem.task.model
        able = model.minibatches or not settings.batch_size
        model.require(able, self.name, "minibatches", "Drop batch_size=")
        self.keys = stream_keys(settings.seed, "minibatch", problem.block.devices)
        rho = settings.rho or first_rho(problem, by_degree=False)
        self.largest_weight = float(rho * problem.task.graph.degrees.max())
        self.round, self.target, self.batches = 0, self.theta, 0
        self.memory: dict[str, Floats] = {}

    def follow_rho(self) -> None:
        self.weight = self.problem.block.at_devices(self.links.edges.rho)[:, None]

    def step(self, who: Participants) -> Floats:
        self.round, self.who, before = self.presence.round, who, self.theta
        self.theta = before.copy()  # the solver may change it in place
        theta, self.theta = self._solve(), before
        return theta

    def _solve(self) -> Floats:
        theta, weight = self.theta, self.weight
        self.target = np.divide(self.links.rhs, weight, theta.copy(), where=weight > 0)
        return self._checked("step", self.solver.step(self), *theta.shape) if len(theta) else theta

    def _checked(self, method: str, found: Any, rows: int, columns: int | None) -> Floats:
        shape = np.shape(found)
        if len(shape) != 2 or shape != (rows, columns or shape[1] or 1):
            what = "None" if found is None else f"shape {shape}"
            each = "link" if method == "send" else "device"
            raise InputError(
                f"{self.name}.{method} gave {what}. Return a row for each {each}, of shape "
                f"({rows}, {columns or 'any'})."
            )
        return np.array(found, dtype=np.float64, order="C")

    def gradient(self, theta: Floats) -> Floats:
        terms, who, theta = self.terms, self.who, np.ascontiguousarray(theta, np.float64)
        if batch := self.settings.batch_size:
            self.batches += 1
            rows = terms.risk.batch_gradients(
                theta, Batch(self.keys, self.batches, batch, who.present)
            )
            gradient = terms.share[:, None] * (rows + terms.shrinkage(theta))
        else:
            gradient = self.problem.smooth.evaluate(theta)[1]
        gradient *= who.gain[:, None]
        if self.sparsity:
            gradient += self.sparsity.rho * theta - self.sparsity.rhs()
        return gradient

    def hessian(self, theta: Floats) -> Floats:
        return self._anchored(theta, 0.0).hessians(theta)

    def prox(self, centre: Floats, weight: Floats | float) -> Floats:
        model = self.problem.task.model
        model.require(not model.kinked, self.name, "a smooth loss", "Use --solver exact")
        if self.settings.batch_size or self.presence.idle:
            raise InputError(
                f"{self.name} calls prox, which uses all rows in every round. "
                'Drop batch_size=, and make absent devices absence="offline".'
            )
        return minimize(self._anchored(centre, weight), self.theta).theta

    def _anchored(self, centre: Floats, weight: Floats | float) -> Regularized:
        """f_u(θ) + ½·weight·‖θ − centre‖², up to a constant."""
        total, (count, p) = np.broadcast_to(weight + self.l1_rho, centre.shape), centre.shape
        pull = weight * centre + (self.sparsity.rhs() if self.sparsity else 0)
        smooth: Any = self.problem.smooth  # it stands in for a risk
        middle = pull / np.where(total > 0, total, 1)
        return Regularized(smooth, np.ones(count), np.zeros(p), total, middle)

    def if_diverged(self) -> str:
        return f"Shorten the steps of {self.name}."


class ChambollePockStep(CustomStep):
    solver, default_rounds, if_slow = ChambollePock(), NodeStep.default_rounds, "give another --rho"
    stochastic = weights_absence = False


class AlgorithmStep(CustomStep):
    """Runs an `Algorithm`, to which it is the `Peers`. The `links` of ADMM stand idle."""

    reaches_tolerance = has_duals = False

    def set_up(self) -> None:
        super().set_up()
        problem, presence, settings = self.problem, self.presence, self.settings
        block, task = problem.block, problem.task
        if problem.l1 is not None or problem.by_term or not problem.inside.all():
            raise InputError(
                "An algorithm sees one penalty, on all coefficients. Drop any l1, free or shared "
                "columns, and free or smooth intercept, and give a number for --lam."
            )
        edge, side = np.nonzero(block.ends >= 0)
        self.owner, self.penalty = block.ends[edge, side], problem.objective.phi
        self.strength = problem.lam * block.weights[edge, None]
        self.mixing = 0.5 / task.graph.degrees[block.pairs[edge]].max(axis=1, keepdims=True)
        self.largest_strength = float(task.world.max(self.total(self.strength).max(initial=0)))
        self.convexity, steep = curvatures(problem, settings.batch_size or 2**31)
        if presence.ipw != "off" and presence.attendance:
            steep /= presence.attendance.probability[block.devices]
        self.smoothness = float(task.world.max(steep.max(initial=0)))
        sampled = task.world.max(((settings.batch_size or np.inf) < task.sizes).any())
        self.noisy, self.online = bool(presence.idle or sampled), np.ones((task.count, 1), bool)
        if task.count:
            self.solver.start(self)

    def total(self, values: Floats) -> Floats:
        return group_sums(self.problem.task.count, self.owner, np.ascontiguousarray(values, float))

    def _solve(self) -> Floats:
        links, who, shape, sent = self.links, self.who, self.theta.shape, np.zeros((0, 0))
        if who.moving is not None:
            self.online = who.moving[:, None]
        if shape[0]:
            sent = self._checked("send", self.solver.send(self), len(self.owner), None)
        if links.delivery is None:  # a rank without devices must learn the messages' length too
            settings, width = self.settings, int(self.problem.world.max(sent.shape[1]))
            links.delivery = Delivery(self.problem, settings.channels, settings.seed, width)
        if not shape[0]:
            return self.theta
        self._checked("send", sent, *links.delivery.previous.shape)
        heard, arrived = links.delivery.deliver(self.round, sent, who.live)
        arrived &= self.online[self.owner, 0]
        theta = self.solver.receive(self, np.where(arrived[:, None], heard, sent), arrived)
        return self._checked("receive", theta, *shape)

    def answer(self) -> Floats:
        theta = self.solver.answer(self) if len(self.theta) else self.theta
        return self._checked("answer", theta, *self.theta.shape)

    def equal_columns(self, theta: Floats, edges: Ints, tol: float) -> Flags:
        return np.equal(theta[edges[:, 0]], theta[edges[:, 1]])
