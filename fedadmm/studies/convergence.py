"""FedADMM against decentralized subgradient descent, the rival that it was published against."""

from collections.abc import Iterator
from typing import Any, ClassVar

from fedadmm.options.studies import SolvedProblem
from fedadmm.report import style
from fedadmm.studies.drawing import (
    BANDS,
    DISTANCE,
    Part,
    Picture,
    Tabulation,
    figure_of,
    look,
    panels,
)
from fedadmm.studies.hindsight import DECAYS, RHOS, SCALES, STEPS
from fedadmm.studies.results import Results
from fedadmm.studies.solvers import SolverStudy, draw_courses, frame


class Convergence(SolverStudy[SolvedProblem]):
    """FedADMM and our other solvers against tuned subgradient descent."""

    title = "FedADMM against subgradient descent"
    group = SolvedProblem
    keys = ("method", "round")
    sizes: ClassVar[dict[str, dict[str, Any]]] = {
        "smoke": {"replicates": 2, "rounds": 100, "devices": 10, "predictors": 3},
        "quick": {"replicates": 20, "rounds": 1000},
        "published": {
            "replicates": 100,
            "devices": 40,
            "predictors": 20,
            "penalty": "l1",
            "rounds": 1000,
        },
    }

    def page(self, results: Results) -> Iterator[Part]:
        yield self.description
        yield (
            "Tuned means with hindsight: each point is the best of a grid of settings "
            f"({len(DECAYS) * SCALES} for GD and SGD, {len(STEPS) * len(RHOS)} for FedADMM), with "
            "or without averaging, for that problem and that round. The others run at their "
            "defaults. FedADMM is --solver sgd. All send the same bytes along edges in a round."
        )
        yield self.accounting()
        axes = panels(2, height=3.6, sharey=True)
        titles = ("All rows in every round", f"Minibatches of {self.options.batch_size}")
        for ax, looks, title in zip(axes, (_FULL, _MINIBATCH), titles, strict=True):
            draw_courses(ax, results, looks, "round")
            ax.set(title=title, xlabel="round T")
            ax.legend(loc="lower left")
        frame(axes, results, "round", 1e-11)
        axes[0].set_ylabel(DISTANCE)
        yield Picture("convergence", figure_of(axes[0]), f"Distance by round. {BANDS}")

        rounds = results.levels("round")
        shown = sorted({*(t for t in rounds if t > 1 and str(t).rstrip("0") == "1"), rounds[-1]})
        rows = []
        for method in _FULL | _MINIBATCH:
            own = results.where(method=method)
            distances = [own.where(round=t).mean("distance").value for t in shown]
            slope = own.slope("round", "distance", rounds[-1] / 10).text(".2f")
            cells = [f"{x:.1e}" if x > 1e-18 else "< 1e-18" for x in distances]
            rows.append([method, *cells, slope if distances[-1] > 1e-18 else ""])
        yield Tabulation(
            "The distance, and its exponent of T over the last nine tenths of the rounds",
            ["", *(f"round {t:,}" for t in shown), "exponent"],
            rows,
        )


_FULL = {
    "GD, tuned": look(style.ORANGE),
    "FedADMM, full batch": look(style.SKY, "--"),
    "FedADMM, full batch, tuned": look(style.BLUE),
    "exact": look(style.INDIGO, "-."),
}
_MINIBATCH = {
    "SGD, tuned": look(style.ORANGE),
    "FedADMM, minibatch": look(style.SKY, "--"),
    "FedADMM, minibatch, tuned": look(style.BLUE),
    "saga": look(style.GREEN, "-."),
}
