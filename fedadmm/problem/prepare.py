"""Turn a federation into a task: check the rows, standardize, and find the model's scale.

That is Huber's threshold, or the negative binomial's α by maximum likelihood. All is collective.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fedadmm.arrays import Flags, Floats
from fedadmm.errors import InputError, Notes, some
from fedadmm.kernels.dense import pivots
from fedadmm.model.base import Model, Risk
from fedadmm.model.catalog import model_of
from fedadmm.model.losses import Huber, Linear, NegativeBinomial
from fedadmm.model.quantile import Quantile
from fedadmm.network.federation import Federation
from fedadmm.network.world import World
from fedadmm.options.declare import flag
from fedadmm.options.fit import ModelOptions
from fedadmm.problem.fits import local_fits, pooled_fit
from fedadmm.problem.objective import Objective
from fedadmm.problem.odd import find_odd, without_spikes
from fedadmm.problem.scaling import Scaling
from fedadmm.problem.task import Task

HUBER_EFFICIENCY = 1.345  # thresholds, in standard deviations, for 95% efficiency at the normal
_OPTION_OF = {
    "huber_delta": "huber",
    "dispersion": "negbin",
    "quantile": "quantile",
    "baseline_hazard": "cox",
}
LEAST, _MOST = 1e-6, 1e6
_WEAK = 1e-4  # a pull or a ridge that only keeps a fit finite
_APART = 1e-2  # of the three values of log α through which a parabola is laid


def prepare(federation: Federation, options: ModelOptions, notes: Notes) -> Task:
    world, rows = federation.world, federation.rows
    model = model_of(options.model, rows.classes)
    check_options(options, model)
    if options.baseline_hazard and federation.min_count:
        raise InputError(
            "--baseline-hazard would send each event's time from the site that holds it. Leave it "
            "out; or, if your rules allow that, give --min-count 0."
        )
    with world.together():
        _check_responses(federation, model)
    if not world.sum(len(rows.y)):
        raise InputError("There are no rows to fit. Check --data and --min-rows.")
    if rows.event is not None and not world.max(rows.event.any()):
        raise InputError("Every time is censored, so there is nothing to fit. Check the events.")
    odd = find_odd(federation, model, notes)
    scaling = _scaling(federation, model, options, odd[federation.devices, 1:].sum(axis=1) > 0)
    scaling = replace(scaling, odd=tuple(federation.graph.named(np.flatnonzero(odd.any(axis=1)))))
    task = Task(replace(federation, rows=replace(rows, x=scaling.design(rows.x))), model, scaling)
    if isinstance(model, Risk):
        if world.size > 1:
            model.agree(world.broadcast)
        _check_start(task, model)
    if options.model in ("huber", "quantile") and odd[:, 0].any():
        task = without_spikes(task)
    match options.model:
        case "huber":
            delta = options.huber_delta or HUBER_EFFICIENCY * robust_scale(task, HUBER_EFFICIENCY)
            if options.huber_delta is None:
                notes.say(f"Huber's threshold is {delta:.4g}; --huber-delta sets another.")
            return task.with_model(Huber(delta))
        case "negbin":
            apart = odd[federation.devices[rows.device]].sum(axis=1) > 0
            usual = task.keeping_rows(~apart) if odd.any() else task
            return task.with_model(NegativeBinomial(options.dispersion or within_devices(usual)))
        case "quantile":
            scale = robust_scale(task, HUBER_EFFICIENCY)
            return task.with_model(Quantile(options.quantile or 0.5, scale))
    return task


@dataclass(frozen=True, eq=False)
class ClassScaling(Scaling):
    """Of all coefficients that give the same probabilities, users get those that sum to 0."""

    def user_units(self, theta: Floats) -> Floats:
        width = self.intercept + len(self.scale)
        blocks = super().user_units(theta).reshape(-1, theta.shape[-1] // width, width)
        return np.reshape(blocks - blocks.mean(axis=1, keepdims=True), theta.shape)


def _scaling(federation: Federation, model: Model, options: ModelOptions, odd: Flags) -> Scaling:
    """By the rows of the devices that are not `odd`."""
    rows = federation.rows.keeping_devices(~odd) if odd.any() else federation.rows
    intercept = options.intercept != "none" and model.regression and not model.censored
    if not model.parameters(federation.features, intercept).names:
        remedy = "Give it a predictor" if model.censored else "Drop --intercept none"
        raise InputError(f"The model has no predictor and no intercept. {remedy}.")
    kind = ClassScaling if model.multiclass else Scaling
    if not (options.standardize and model.regression):
        return kind.identity(len(federation.features), intercept)
    return kind.pooled(federation.world, rows, intercept)


def check_options(options: ModelOptions, model: Model) -> None:
    for name, home in _OPTION_OF.items():
        if getattr(options, name) and options.model != home:
            raise InputError(f"{flag(name)} belongs to --model {home}. Add that, or drop the flag.")
    if model.censored and options.intercept not in (None, "none"):
        raise InputError(
            "The cox model has no intercept: each device has a baseline hazard of its own instead. "
            "Drop --intercept."
        )


def _check_start(task: Task, risk: Risk) -> None:
    """From a point where it is not finite, no solver could ever move."""
    with task.world.together(), np.errstate(all="ignore"):
        start = task.everywhere(task.risk.start(np.asarray))
        finite = np.isfinite(np.column_stack(task.risk.evaluate(start))).all(axis=1)
    if names := task.names_where(np.asarray(~finite)):
        raise InputError(
            f"The value or gradient of {type(risk).__name__} is not finite at its start, on "
            f"{some(names)}. Give it a start(size) inside its domain."
        )


def _check_responses(federation: Federation, model: Model) -> None:
    rows = federation.rows
    if model.vector_target and rows.offset is not None:
        raise InputError("--model mean takes no --offset. Subtract it from the target instead.")
    if model.objection(rows.y) is None:
        return
    for i, u in enumerate(federation.devices):
        if reason := model.objection(rows.y[rows.of(i)]):
            name = federation.graph.names[u]
            raise InputError(f"Device {name}: {reason}. Correct the target or change --model.")


_NORMAL_MAD = 0.6744897501960817
_MOST_REFITS = 40


def robust_scale(task: Task, efficiency: float) -> float:
    """The median absolute residual over 0.6745, after Huber refits until it stops falling.

    Residuals come from local fits if devices with over 2p rows hold half of all rows, since pooled
    residuals would count the differences between devices as noise. Otherwise they are pooled.
    """
    world, rows = task.world, task.rows
    ample = (rows.sizes > 2 * task.p)[rows.device]
    local = bool(world.sum(2 * ample.sum() - len(ample)) >= 0)
    task = (task.keeping_rows(ample) if local else task).with_model(Linear())
    sizes = np.abs(task.rows.y)
    if not world.max(sizes.any()):
        return 1.0
    rounding = 1e-12 * _median(world, sizes[sizes > 0], passes=2)
    first, theta = _residual_scale(task, local, np.zeros((task.count, task.p)))
    scale = first
    for _ in range(_MOST_REFITS):
        if scale <= rounding:
            break
        before = scale
        scale, theta = _residual_scale(task.with_model(Huber(efficiency * scale)), local, theta)
        if scale > 0.9 * before:
            return scale
    # Most rows can be fitted exactly, as when most responses are 0, and have no scale to give.
    return max(first, 1e3 * rounding)


def _residual_scale(task: Task, local: bool, start: Floats) -> tuple[float, Floats]:
    """With the fit that it comes from."""
    rows = task.rows
    if local:
        theta = local_fits(task, Objective(), start).theta
    else:
        theta = np.tile(pooled_fit(task, Objective(weighting="sample")), (rows.count, 1))
    freedom = np.sqrt(1 - task.p / rows.sizes[rows.device]) if local else 1.0
    residuals = np.abs(rows.y - task.by_row.predictors(theta)) / freedom
    return _median(task.world, residuals) / _NORMAL_MAD, theta


def _median(world: World, values: Floats, passes: int = 9) -> float:
    """Narrow a logarithmic grid around the median of positive numbers spread over ranks.

    The median of responses is one row's value, of which two passes give only the size, to 18%.
    """
    ordered, half = np.sort(values), world.sum(len(values)) / 2
    low, high = 1e-150, 1e150
    for _ in range(passes):
        grid = low * (high / low) ** (np.arange(65) / 64)
        counts = world.sum(np.searchsorted(ordered, grid, "right"))
        above = max(int(np.searchsorted(counts, half)), 1)
        low, high = grid[above - 1], grid[min(above, 64)]
    return float(high)


def within_devices(task: Task) -> float:
    """α from the devices' own fits, so that their differences do not count as noise.

    Cox and Reid's adjustment allows for the fitted coefficients. If devices with over 2p rows hold
    less than half of all rows, the pooled fit has to serve.
    """
    ample = (task.sizes > 2 * task.p)[task.rows.device]
    held = Objective(ridge=_WEAK, pull=_WEAK, weighting="sample")
    if task.world.sum(2 * ample.sum() - len(ample)) < 0:
        return alternated(task, lambda at: at.everywhere(pooled_fit(at, held)), "sample", 0.02)
    task = task.keeping_rows(ample)
    return alternated(task, lambda at: local_fits(at, held).theta, "sample", 0.02, adjusted=True)


def alternated(
    task: Task, fit: Callable[[Task], Floats], weighting: str, tol: float, adjusted: bool = False
) -> float:
    """The α that is best for its own `fit`, to a relative `tol`, from that of the task's model."""
    alpha = task.model.settings["dispersion"]
    for _ in range(30):
        theta = fit(task.with_model(NegativeBinomial(alpha)))
        before, alpha = alpha, _best(task, theta, task.shares(weighting), alpha, adjusted)
        if abs(alpha - before) <= tol * before:
            break
    return float(f"{alpha:.6g}")


def _best(task: Task, theta: Floats, shares: Floats, alpha: float, adjusted: bool) -> float:
    """Newton's method in log α, on Σ c_u·M_u(θ_u)."""
    eta, y = task.by_row.predictors(theta), task.rows.y

    def risk(log_alpha: float) -> float:
        model = NegativeBinomial(np.exp(log_alpha))
        value = shares @ task.risk.means(model.value(eta, y) + model.constant(y))
        if adjusted:
            hessians = task.risk.bounding_hessians(model.curvature(eta, y)) + _WEAK * np.eye(task.p)
            value += np.log(pivots(hessians, _WEAK)).sum() / (2 * task.mass)
        return float(value)

    at = np.log(alpha)
    for _ in range(40):
        low, middle, high = task.world.sum([risk(at + gap) for gap in (-_APART, 0, _APART)])
        slope, bend = (high - low) / (2 * _APART), (high + low - 2 * middle) / _APART**2
        step = -slope / max(bend, abs(slope) / 2, 1e-300)
        before, at = at, np.clip(at + step, np.log(LEAST), np.log(_MOST))
        if at < np.log(100 * LEAST) and step < 0:  # rounding errors would decide from here on
            return LEAST
        if abs(at - before) < 1e-3:
            break
    return float(np.exp(at))
