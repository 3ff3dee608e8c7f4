"""The simulated figures of docs/tuning.md.

python scripts/tuning_study.py differences    auto against the baselines, from equal to wild sites
python scripts/tuning_study.py clusters       auto against pooling each true cluster
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fedadmm.admm.plan import Plan
from fedadmm.arrays import Floats
from fedadmm.errors import Notes
from fedadmm.methods.dispatch import estimate_of
from fedadmm.methods.fusion import fit_fusion
from fedadmm.network.world import Solo
from fedadmm.options.fit import FitOptions
from fedadmm.problem.prepare import prepare
from fedadmm.problem.task import Task
from fedadmm.studies.simulation.simulate import Simulation, simulate
from fedadmm.tuning.folds import Split, fold_labels

SPREADS = {"linear": (0, 0.1, 1, 30), "logistic": (0, 0.3, 1, 5), "poisson": (0, 0.1, 0.5, 1.5)}
"""The root mean square by which a site's linear predictor departs from the common one."""
PATTERNS = {
    "clustered": {"topology": "cliques"},
    "smooth": {"topology": "grid", "pattern": "smooth"},
    "unrelated": {"topology": "grid", "clusters": 36},
    "intercepts": {"topology": "grid", "clusters": 36},
}


def auto(task: Task, options: FitOptions) -> Floats:
    return fit_fusion(task, options, Plan(tol=1e-5), Notes(), path=False).theta


def sites(model: str, pattern: str, spread: float, seed: int) -> Simulation:
    """36 sites of unequal size, whose coefficients are common ones plus departures."""
    sizes = {"devices": 36, "rows": 400, "size_spread": 0.8, "predictors": 8, "correlation": 0.3}
    drawn = simulate(**sizes, **PATTERNS[pattern], intercept=True, seed=seed)
    rng, rows = np.random.default_rng(seed), drawn.rows
    apart = drawn.intercepts[rows.device]
    if pattern != "intercepts":
        apart = apart + (rows.x * drawn.truth[rows.device]).sum(axis=1)
    eta = rows.x @ rng.normal(0, 8**-0.5, 8) + spread * apart / apart.std()
    if model == "linear":
        y = eta + rng.normal(size=len(eta))
    elif model == "logistic":
        y = 1.0 * (rng.logistic(size=len(eta)) < eta)
    else:
        y = 1.0 * rng.poisson(np.exp(eta))
    return replace(drawn, rows=replace(rows, y=y))


def held_out_losses(drawn: Simulation, model: str) -> list[float]:
    """Of the local, global and mixed baselines and of auto, trained on a tenth of the rows."""
    task = prepare(drawn.federation(Solo()), FitOptions(model=model), Notes())
    split = Split(task, fold_labels(task, 10, purpose="study") > 0)
    baselines = (FitOptions(method=name, ridge="auto") for name in ("local", "global", "mixed"))
    fits = [estimate_of(split.train, options, Notes()).theta for options in baselines]
    return [split.loss(theta) for theta in (*fits, auto(split.train, FitOptions()))]


def differences(models: list[str], seeds: range) -> Iterator[str]:
    """Auto's mean held-out loss over that of the best baseline."""
    for model in models:
        yield f"{model:<12}" + "".join(f"{spread:>8}" for spread in SPREADS[model])
        for pattern in PATTERNS:
            losses = np.mean(
                [
                    [held_out_losses(sites(model, pattern, spread, seed), model) for seed in seeds]
                    for spread in SPREADS[model]
                ],
                axis=1,
            )
            yield f"{pattern:<12}" + "".join(f"{one[3] / one[:3].min():8.3f}" for one in losses)


def errors(rows: int, seed: int) -> list[float]:
    """‖Θ̂ − Θ*‖²/V of least squares within each true cluster, and of auto."""
    drawn, options = simulate(devices=60, rows=rows, seed=seed), FitOptions(intercept="none")
    task = prepare(drawn.federation(Solo()), options, Notes())
    members = (drawn.clusters[drawn.rows.device] == k for k in range(5))
    pooled = np.array([np.linalg.lstsq(drawn.rows.x[own], drawn.rows.y[own])[0] for own in members])
    fits = pooled[drawn.clusters], task.scaling.user_units(auto(task, options))
    return [float(np.square(fit - drawn.truth).sum(axis=1).mean()) for fit in fits]


def clusters(sizes: list[int], seeds: range) -> Iterator[str]:
    yield "   n  pooled    auto   ratio  worst draw"
    for rows in sizes:
        pooled, tuned = np.transpose([errors(rows, seed) for seed in seeds])
        ratio, worst = tuned.mean() / pooled.mean(), (tuned / pooled).max()
        yield f"{rows:4} {pooled.mean():7.4f} {tuned.mean():7.4f} {ratio:7.3f} {worst:11.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("study", choices=["differences", "clusters"])
    parser.add_argument("--models", nargs="+", choices=list(SPREADS), default=list(SPREADS))
    parser.add_argument("--rows", nargs="+", type=int, default=[50, 100, 200])
    parser.add_argument("--draws", type=int, help="default: 3 for differences, 50 for clusters")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the first draw")
    given = parser.parse_args()
    if given.study == "differences":
        lines = differences(given.models, range(given.seed, given.seed + (given.draws or 3)))
    else:
        lines = clusters(given.rows, range(given.seed, given.seed + (given.draws or 50)))
    for line in lines:
        print(line, flush=True)


if __name__ == "__main__":
    main()
