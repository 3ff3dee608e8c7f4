"""A finished study's folder: its tables, its figures and its page."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from fedadmm.errors import Notes, counted
from fedadmm.io.run_folder import REPORT
from fedadmm.io.write import atomic, write_table
from fedadmm.options.declare import settings
from fedadmm.report import markup
from fedadmm.report.markup import Html, tag
from fedadmm.report.style import rendered, styled
from fedadmm.studies.pages import accuracy, election, means, solvers
from fedadmm.studies.pages.parts import Part, Picture, Tabulation
from fedadmm.studies.results import Results
from fedadmm.studies.runner import TABLES, Runner

PAGES: dict[str, tuple[Callable[[Any, Results], Iterator[Part]], str]] = {
    "dropout": (solvers.dropout, "Convergence when devices drop out"),
    "convergence": (solvers.convergence, "FedADMM against subgradient descent"),
    "growth": (accuracy.growth, "Estimation error as the network grows"),
    "corruption": (accuracy.corruption, "Estimation error on a corrupted graph"),
    "tradeoff": (means.tradeoff, "The trade-off between aggregation and heterogeneity"),
    "rates": (means.rates, "The rate of FedKNN"),
    "election": (election.election, "The 2020 election, county by county"),
}


def write_study(runner: Runner, notes: Notes) -> list[Tabulation]:
    """Returns the page's tables. The CSV files come first, so a failure to draw loses nothing."""
    folder, results = Path(str(runner.run.out)), runner.results()
    for name, table in zip(TABLES, (results.table(), results.summary()), strict=True):
        write_table(folder / name, table)
    page, title = PAGES[runner.name]
    with styled():
        parts: list[Part] = list(page(runner.study, results))
        body = [
            tag("section", _placed(part, folder)) for part in parts if not isinstance(part, str)
        ]
    head = tag(
        "header",
        tag("p", f"fedadmm study · {counted(runner.run.replicates, 'replicate')}", kind="eyebrow"),
        tag("h1", title),
        *(tag("p", part) for part in parts if isinstance(part, str)),
        markup.bullets(notes.warnings, "warnings"),
        markup.bullets(notes.facts, "notes"),
    )
    with atomic(folder / REPORT) as file:
        file.write(markup.document(f"{runner.name} · fedadmm", head, *body, _settings(runner)))
    return [part for part in parts if isinstance(part, Tabulation)]


def _placed(part: Picture | Tabulation, folder: Path) -> Html:
    if isinstance(part, Tabulation):
        return tag("div", tag("p", part.caption), markup.table(part.head, part.rows))
    for form in ("png", "pdf"):
        with atomic(folder / f"{part.name}.{form}") as file:
            file.write(rendered(part.figure, form))
    return markup.figure(rendered(part.figure, "svg"), part.caption)


def _settings(runner: Runner) -> Html:
    run = runner.run
    values = {"replicates": run.replicates, "seed": run.seed} | settings(runner.study.options)
    rows = [[name, markup.shown(x)] for name, x in values.items() if x not in (None, [])]
    files = "results.csv has every measurement, and summary.csv their means and standard errors."
    return tag(
        "section",
        tag("p", files, kind="aside"),
        markup.folded("Settings in force", markup.table(["Name", "Value"], rows)),
    )
