"""The pages of the growth and corruption studies."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from fedadmm.report import style
from fedadmm.report.findings import evenly
from fedadmm.report.style import log_scale
from fedadmm.studies.accuracy import Corruption, Growth
from fedadmm.studies.base import grid
from fedadmm.studies.pages.parts import (
    BANDS,
    Part,
    Picture,
    Tabulation,
    band,
    finished,
    look,
    panels,
)
from fedadmm.studies.results import Results

ERROR = "error ‖Θ̂ − Θ*‖²/V"
_SYMBOLS = {"devices": "V", "rows": "n", "corruption": "ϱ"}
_LABELS = {"devices": "devices V", "corruption": "corruption ϱ"}
_LOOKS = {
    "Local": look(style.MUTED, "--"),
    "Global": look(style.FAINT, "-."),
    "Oracle": look(style.INK, ":") | {"zorder": 3},
    "FedADMM": look(style.BLUE, marker="o"),
    "FedADMM-ES, published test": look(style.ORANGE, marker="s"),
    "FedADMM-ES, our test": look(style.GREEN, marker="D"),
    "FedADMM-Local-ES, published test": look(style.RED, "--"),
    "FedADMM-Local-ES, our test": look(style.SKY),
}


def description(study: Growth) -> str:
    options = study.options
    return (
        f"Each replicate draws five equal clusters of linear models with {options.predictors} "
        "predictors. The true graph joins the devices of each cluster, and each pair then gains "
        f"or loses its edge with chance ϱ. Fusion uses the {options.penalty} penalty, with λ from "
        "five-fold cross-validation. Oracle fuses on the true graph. ES first drops edges by "
        "tests at level 0.05, and Local-ES does so from the complete graph."
    )


def figure(results: Results, along: str, measure: str, label: str, by: tuple[str, str]) -> Figure:
    """`measure` against `along`, with a row and a column of panels for the two keys `by`."""
    cells = grid(**{key: results.levels(key) for key in by})
    columns = len(results.levels(by[1]))
    axes = panels(len(cells), columns if columns > 1 else 3, 2.6, sharex=True, sharey=True)
    for ax, cell in zip(axes, cells, strict=True):
        for method in results.levels("method"):
            x, values = results.where(method=method, **cell).curves(along, measure)
            if len(x):
                band(ax, x, values, method, _LOOKS[method])
        ax.set_title(", ".join(f"{_SYMBOLS[key]} = {value:g}" for key, value in cell.items()))
        ax.set_xticks(results.levels(along)[:: 1 + len(results.levels(along)) // 7])
    for ax in axes:
        log_scale(ax, "y")
    return finished(axes, _LABELS[along], label, 3)


def listing(results: Results, along: str, **cell: float) -> Tabulation:
    """The errors at five levels of `along` at most."""
    results, levels = results.where(**cell), results.levels(along)
    levels = [levels[k] for k in evenly(len(levels), 5)]
    rows = [
        [method, *(results.where(method=method, **{along: x}).mean("error").text() for x in levels)]
        for method in results.levels("method")
    ]
    where = " and ".join(f"{_SYMBOLS[key]} = {value:g}" for key, value in cell.items())
    head = ["", *(f"{_SYMBOLS[along]} = {x:g}" for x in levels)]
    return Tabulation(f"The error at {where} (± one standard error)", head, rows)


def growth(study: Growth, results: Results) -> Iterator[Part]:
    yield description(study)
    drawn = figure(results, "devices", "error", ERROR, ("corruption", "rows"))
    yield Picture("growth", drawn, f"The error by the number of devices. {BANDS}")
    for rows in study.options.rows:
        yield listing(results, "devices", rows=rows, corruption=study.options.corruption[0])


def corruption(study: Corruption, results: Results) -> Iterator[Part]:
    yield description(study)
    drawn = figure(results, "corruption", "error", ERROR, ("rows", "devices"))
    yield Picture("corruption", drawn, f"The error by the share of pairs flipped. {BANDS}")
    for rows in study.options.rows:
        yield listing(results, "corruption", rows=rows, devices=study.options.devices[-1])
    yield Picture(
        "fidelity",
        figure(results, "corruption", "fidelity", "graph fidelity", ("rows", "devices")),
        "The fidelity of the graph that each method fuses on: the number of true clusters, divided "
        "by the graph's components plus its wrong edges. The best is 1.",
    )
