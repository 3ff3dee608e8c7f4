"""The page of the convergence study."""

from collections.abc import Iterator

from fedadmm.report import style
from fedadmm.studies.convergence import DECAYS, RHOS, SCALES, STEPS, Convergence
from fedadmm.studies.pages.courses import DISTANCE, draw_courses, frame
from fedadmm.studies.pages.parts import BANDS, Listing, Part, Picture, figure_of, look, panels
from fedadmm.studies.results import Results

TITLE = "FedADMM against subgradient descent"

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


def parts(study: Convergence, results: Results) -> Iterator[Part]:
    yield study.description
    yield (
        "Tuned means with hindsight: each point is the best of a grid of settings "
        f"({len(DECAYS) * SCALES} for GD and SGD, {len(STEPS) * len(RHOS)} for FedADMM), with or "
        "without averaging, for that problem and that round. The others run at their defaults. "
        "FedADMM is --solver sgd. All send the same bytes in a round, and all start without "
        "slopes except exact, which starts at the pooled fit."
    )
    axes = panels(2, height=3.6, sharey=True)
    titles = ("All rows in every round", f"Minibatches of {study.options.batch_size}")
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
    yield Listing(
        "The distance, and its exponent of T over the last nine tenths of the rounds",
        ["", *(f"round {t:,}" for t in shown), "exponent"],
        rows,
    )
